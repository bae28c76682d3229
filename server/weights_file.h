#pragma once

#include <optional>

#include "common/storage/array.h"
#include "proto/job.pb.h"
#include "proto/plan.pb.h"

namespace weft {

// A job's `init` file or a checkpoint, matched with the plan's parameters.
class WeightsFile {
 public:
  // Throws a FieldError for a file that cannot be read, or whose names, shapes or values do not fit.
  WeightsFile(const proto::InitialWeights& init, const std::filesystem::path& data_root, const plan::Plan& plan);

  // Throws an InputError unless the checkpoint has every slot.
  WeightsFile(const std::filesystem::path& checkpoint, const plan::Plan& plan);

  // One slot of a chunk: the file's values, or random ones for a parameter that is skipped.
  std::vector<float> read(const plan::Plan& plan, const plan::Chunk& chunk, int slot) const;

 private:
  // By parameter and slot.
  std::vector<std::vector<Array>> arrays_;
};

}  // namespace weft
