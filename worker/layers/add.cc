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

LayerDefinition define_add(const LayerRequest& request) {
  if (request.inputs.size() < 2) request.refuse(R"(needs two inputs or more, such as input: ["a", "b"])");
  const TensorSpec& first = request.inputs.front();
  for (const TensorSpec& input : request.inputs) {
    if (input.shape == first.shape) continue;
    throw FieldError(request.config, "input", "{} needs inputs of one shape, but has {} and {}", request.title,
                     describe_batch(first.shape), describe_batch(input.shape));
  }
  return element_wise(make_add(), first);
}

}  // namespace weft
