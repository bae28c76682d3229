#include "worker/layers/catalog.h"

namespace weft {
namespace {

void write_product(const Tensor& out, const std::vector<Tensor>& factors, Script& script) {
  Tensor product = factors.front();
  for (size_t i = 1; i < factors.size(); ++i) {
    const Tensor next = i + 1 == factors.size() ? out : Tensor::like(out);
    script.emplace_back(op::Multiply{next, product, factors[i]});
    product = next;
  }
}

class Multiply final : public Layer {
  void forward(Call& call, Script& script) const override { write_product(call.outputs[0], call.inputs, script); }

  void backward(Call& call, Script& script) const override {
    for (size_t i = 0; i < call.inputs.size(); ++i) {
      std::vector<Tensor> factors = call.inputs;
      factors[i] = call.output_gradients[0];
      if (call.input_gradients[i]) write_product(call.input_gradients[i], factors, script);
    }
  }
};

}  // namespace

LayerDefinition define_multiply(const LayerRequest& request) {
  return element_wise(std::make_shared<Multiply>(), request.alike_inputs());
}

}  // namespace weft
