#pragma once

#include <condition_variable>
#include <mutex>
#include <thread>

#include "common/device/device.h"
#include "worker/data/dataset.h"

namespace weft {

// Gathers one worker's rows of each batch, ahead of their use, on a thread of its own.
class Loader {
 public:
  // Some rows of each micro-batch, of one field.
  struct Feed {
    int field;
    bool ids;
    Range rows;
  };

  // What one loss counts in a batch: its labels, or with classes the weights of those that are not -1.
  struct Counter {
    int field;
    bool classes;
    std::vector<float> class_weights;
  };

  enum class Order : uint8_t { kAsStored, kShuffled, kInStreams };

  struct Settings {
    int64_t batch_size, micro_batch_size;
    // Counted from the first epoch's start.
    Range batches;
    Order order;
    uint64_t seed;
    std::vector<Feed> feeds;
    std::vector<Counter> counters;
    // It gathers the first of the batches, and every so many after it.
    int64_t stride = 1;
  };

  struct Batch {
    // Over the whole cluster, as the counts are. An epoch's last batch may be short.
    int64_t samples = 0;
    bool begins_epoch = false;
    std::vector<double> counts;
    // Staging memory that holds [micro-batch][row].
    std::vector<Memory> feeds;
    // If they are large and for a card: the docks that the feeds belong to.
    std::vector<std::unique_ptr<Dock>> docks;
  };

  Loader(const Dataset& data, const Settings& settings, Device& device);

  // Valid until the next call. Throws what reading it did.
  const Batch& next();
  // Starts the upload of the batch after it, if that is ready and large.
  void send_ahead();

 private:
  void gather_all(const std::stop_token& stop);
  Samples order_of(int64_t epoch) const;
  void gather(std::span<const int64_t> samples, int64_t epoch, Batch& batch);
  void gather(const Feed& feed, std::span<const int64_t> samples, const RandomStream* luck, std::byte* to);
  double count(const Counter& counter, std::span<const int64_t> samples);

  const Dataset& data_;
  const Settings settings_;
  // Whether a batch is large, and the host has nothing to compute.
  bool hurries_ = false;
  std::vector<Batch> ring_;
  std::vector<int32_t> labels_;
  // The samples of the feed being gathered.
  std::vector<int64_t> own_;

  std::mutex mutex_;
  std::condition_variable_any changed_;
  int64_t gathered_ = 0;
  int64_t taken_ = 0;
  std::exception_ptr failure_;
  std::jthread thread_;
};

}  // namespace weft
