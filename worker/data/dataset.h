#pragma once

#include <optional>

#include "common/storage/array.h"
#include "proto/job.pb.h"
#include "proto/plan.pb.h"

namespace weft {

// One of the arrays that every sample has a part of. It holds nothing that is not finite.
struct Field {
  std::string name;
  // [samples, ...], before scaling.
  Array array;
  float scale = 1;
  // For messages: the file as the job names it.
  std::string file;
  // How many ids its source can give, if it says.
  int64_t vocabulary = 0;

  int64_t sample_size() const { return element_count(array.shape) / array.shape[0]; }
};

struct Dataset {
  // "data" first. With padding, the mask is numbered after the last.
  std::vector<Field> fields;
  std::optional<double> padding;
  // Which of the arrays' samples belong to it.
  std::vector<int64_t> members;
  // Each sample goes on where the one before ends.
  bool is_text = false;

  int64_t samples() const { return std::ssize(members); }
  int64_t sample_size(int field) const;
  // A sample's part of a field: scaled numbers, or ids.
  void read(int field, int64_t sample, std::span<float> out) const;
  void read(int field, int64_t sample, std::span<int32_t> out) const;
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

}  // namespace weft
