#pragma once

#include <condition_variable>
#include <mutex>
#include <thread>

#include "common/device/device.h"
#include "worker/data/dataset.h"

namespace weft {

// The order in which an epoch visits the samples. It depends on nothing else.
std::vector<int64_t> shuffled_order(int64_t samples, uint64_t seed, int64_t epoch);

// Gathers one worker's rows of each batch, ahead of their use, on a thread of its own.
class Loader {
 public:
  struct Settings {
    int64_t batch_size;
    int64_t batches;
    // Without one, samples come in the order of the files.
    std::optional<uint64_t> shuffle_seed;
    // The rows of a full batch that this worker needs.
    Range input_rows, label_rows;
  };

  struct Batch {
    // Over the whole cluster. An epoch's last batch may be short.
    int64_t samples = 0;
    // Labels that are not -1, over the whole cluster.
    int64_t targets = 0;
    // Staging memory that holds the worker's rows.
    Memory inputs, labels;
  };

  Loader(const Dataset& data, const Settings& settings, Device& device);

  // Valid until the next call.
  const Batch& next();

 private:
  void gather_all(const std::stop_token& stop);
  void gather(std::span<const int64_t> samples, Batch& batch) const;

  const Dataset& data_;
  const Settings settings_;
  std::vector<Batch> ring_;

  std::mutex mutex_;
  std::condition_variable_any changed_;
  int64_t gathered_ = 0;
  int64_t taken_ = 0;
  std::jthread thread_;
};

}  // namespace weft
