#pragma once

#include "common/params/row_parcel.h"
#include "common/program/script.h"

namespace weft {

// The tensors of one use of a layer, on one worker. They are dense, and hold only that worker's part.
//
// Outputs and input gradients begin as new temporaries of the right shape. A layer either writes each of them, once,
// or replaces it with a view of a tensor that it was given.
struct Call {
  // Whether this is a training step, and whether backward will follow.
  bool training = false, has_backward = false;
  std::vector<Tensor> inputs, outputs;
  // "None" for a parameter that this part does without. A carried state has only this call's rows.
  std::vector<Tensor> weights;
  // Whatever else forward keeps for backward.
  std::vector<Tensor> saved;
  // By carried state: what it should become.
  std::vector<Tensor> next_states;

  std::vector<Tensor> output_gradients;
  // "None" where the gradient is not needed; at least one input or weight needs it. An averaged parameter's is this
  // call's term of the value that it moves towards.
  std::vector<Tensor> input_gradients, weight_gradients;
  // A table's gradient, whether or not it was also wanted whole.
  TouchedRows touched;

  // The first input's shape over the whole step, and this call's box of it.
  Shape whole;
  Box box;
  // Where its piece of the first weight begins, along that one's first dimension.
  int64_t first_weight_row = 0;
  // This worker and, for a layer that needs samples together, those that hold the same features of other samples,
  // itself among them and in the samples' order.
  struct Sibling {
    int worker;
    Range samples;
  };
  int worker = 0;
  std::vector<Sibling> siblings;
  // For a loss, those that hold the same samples, itself among them and in the classes' order.
  std::vector<int> partners;
  // The same on all of them, and for no other layer.
  int layer = 0;
  // Holds an int64_t: the updates applied so far.
  Tensor step;

  // If the steps are a stretch of one sample's sequence: the time of each, as ids, and a lasting [time, width] for each
  // thing that the layer remembers.
  Tensor times;
  std::vector<Tensor> memories;

  // For losses: where the sum goes, 1 / what the whole cluster's sum is divided by, and where any verdicts go.
  Tensor loss_total, loss_scale, verdicts;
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
