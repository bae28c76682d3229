#pragma once

#include "server/checkpoints.h"

namespace weft {

// A run's best weights. A run that goes back to a checkpoint also goes back to the weights that were best then, so
// those that have been beaten are kept in a *reserve*, as <step>.safetensors, for as long as a checkpoint needs them.
class BestWeights {
 public:
  BestWeights(std::filesystem::path path, std::filesystem::path reserve)
      : path_(std::move(path)), reserve_(std::move(reserve)) {}

  void go_back_to(const stored::Standing& standing);

  // Of the weights that the standing calls best.
  StateWriter& begin(const plan::Plan& plan, const stored::Standing& standing);
  void commit(const std::vector<int64_t>& checkpoint_steps);
  void drop_reserve() const;

 private:
  std::filesystem::path in_reserve(int64_t step) const;

  const std::filesystem::path path_, reserve_;
  // The steps of the file and of the one under way.
  std::optional<int64_t> step_;
  int64_t next_step_ = 0;
  std::optional<StateWriter> writer_;
};

}  // namespace weft
