#pragma once

#include "common/program/script.h"

namespace weft {

// The tensors of one use of a layer, on one worker. They are dense, and hold only that worker's part.
//
// Outputs and input gradients begin as new temporaries of the right shape. A layer either writes each of them, once,
// or replaces it with a view of a tensor that it was given.
struct Call {
  // Whether backward will follow.
  bool training = false;
  std::vector<Tensor> inputs, outputs;
  // "None" for a parameter that this part does without.
  std::vector<Tensor> weights;
  // Whatever else forward keeps for backward.
  Tensor saved;

  std::vector<Tensor> output_gradients;
  // "None" where the gradient is not needed; at least one input or weight needs it.
  std::vector<Tensor> input_gradients, weight_gradients;

  // For losses: where {sum of losses, right answers} go, and 1 / the targets in the whole cluster's batch.
  Tensor loss_totals, loss_scale;
};

// A layer holds only its settings, and computes nothing itself: it writes instructions for whatever tensors it is
// handed. So it knows nothing of devices, workers or batch sizes.
class Layer {
 public:
  virtual ~Layer() = default;
  virtual void forward(Call& call, Script& script) const = 0;
  // Weight gradients come last, so that the weights are free to be updated as soon as they are written.
  virtual void backward(Call& call, Script& script) const = 0;
};

}  // namespace weft
