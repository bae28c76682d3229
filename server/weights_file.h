#pragma once

#include <optional>

#include "common/storage/array.h"
#include "proto/job.pb.h"
#include "proto/plan.pb.h"

namespace weft {

// A job's `init` file, matched with the plan's parameters.
class WeightsFile {
 public:
  // Throws a FieldError for a file that cannot be read, or whose names, shapes or values do not fit.
  WeightsFile(const proto::InitialWeights& init, const std::filesystem::path& data_root, const plan::Plan& plan);

  // A chunk's starting values: the file's, or random ones for a parameter that is skipped.
  std::vector<float> read(const plan::Plan& plan, const plan::Chunk& chunk) const;

 private:
  // By parameter.
  std::vector<std::optional<Array>> arrays_;
};

}  // namespace weft
