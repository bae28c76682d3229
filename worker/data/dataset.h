#pragma once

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

  int64_t samples() const { return inputs.shape[0]; }
  int64_t sample_size() const { return element_count(inputs.shape) / samples(); }
  int64_t labels_per_sample() const { return std::ssize(labels) / samples(); }
};

struct JobData {
  Dataset train;
  std::optional<Dataset> test;
  plan::DataShape shape;
};

// Turns a name from a job into the path to open, or throws an InputError.
using FindFile = std::function<std::filesystem::path(const std::string& name)>;

// Throws a FieldError for whatever is wrong in a source or in its files.
JobData read_job_data(const proto::Job& job, const FindFile& find);

// Throws an InputError that names the first file in which this node's data differs from the plan's.
void check_same_data(const plan::DataShape& own, const plan::DataShape& planned);

}  // namespace weft
