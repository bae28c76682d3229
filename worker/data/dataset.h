#pragma once

#include <filesystem>
#include <mutex>
#include <optional>

#include "common/storage/array.h"
#include "proto/job.pb.h"
#include "proto/plan.pb.h"

namespace weft {

// Samples and their labels, with nothing non-finite among them.
struct Dataset {
  // [samples, ...], before scaling.
  Array inputs;
  float scale = 1;
  // [samples, ...]
  Shape label_shape;
  std::vector<int32_t> labels;
  std::string label_source;

  int64_t samples() const { return inputs.shape[0]; }
  int64_t sample_size() const { return element_count(inputs.shape) / samples(); }
  int64_t labels_per_sample() const { return std::ssize(labels) / samples(); }
};

struct JobData {
  Dataset train;
  std::optional<Dataset> test;

  plan::DataShape shape() const;
  // Throws an InputError that names the first label that is `classes` or more. `reader` is the loss that reads them.
  void check_labels(int64_t classes, const std::string& reader) const;
};

// Opens jobs' data under one folder. It keeps the last that it opened, so the threads of a process share one copy.
class DataFolder {
 public:
  explicit DataFolder(std::filesystem::path root) : root_(std::move(root)) {}

  const std::filesystem::path& root() const { return root_; }

  // From any thread. Throws a FieldError for whatever is wrong in a source or in its files.
  std::shared_ptr<const JobData> open(const proto::Job& job);

 private:
  std::filesystem::path root_;
  std::mutex mutex_;
  std::string last_settings_;
  std::shared_ptr<const JobData> last_;
};

}  // namespace weft
