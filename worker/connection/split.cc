#include "worker/connection/connection.h"

namespace weft {
namespace {

class Split final : public Layer {
  void forward(Call& call, Script& /*script*/) const override { std::ranges::fill(call.outputs, call.inputs[0]); }

  void backward(Call& call, Script& script) const override {
    script.emplace_back(op::Sum{call.input_gradients[0], call.output_gradients});
  }
};

}  // namespace

std::shared_ptr<const Layer> make_split() { return std::make_shared<Split>(); }

}  // namespace weft
