#include "worker/layers/catalog.h"

namespace weft {
namespace {

class Add final : public Layer {
  void forward(Call& call, Script& script) const override {
    script.emplace_back(op::Sum{call.outputs[0], call.inputs});
  }

  void backward(Call& call, Script& /*script*/) const override {
    std::ranges::fill(call.input_gradients, call.output_gradients[0]);
  }
};

}  // namespace

std::shared_ptr<const Layer> make_add() { return std::make_shared<Add>(); }

LayerDefinition define_add(const LayerRequest& request) { return element_wise(make_add(), request.alike_inputs()); }

}  // namespace weft
