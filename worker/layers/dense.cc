#include "worker/layers/catalog.h"

namespace weft {
namespace {

class Dense final : public Layer {
  void forward(Call& call, Script& script) const override {
    write_linear(script, call.outputs[0], {call.inputs[0], call.weights[0], bias_in(call.weights)});
  }

  void backward(Call& call, Script& script) const override {
    write_linear_gradients(script, {call.input_gradients[0], call.weight_gradients[0], bias_in(call.weight_gradients)},
                           call.output_gradients[0], {call.inputs[0], call.weights[0]});
  }
};

}  // namespace

LayerDefinition define_dense(const LayerRequest& request) {
  const proto::Dense& config = request.config.dense();
  require_field(config, "units", request.title, "128");
  check_number(config, "units", 1, kMaxElements);
  const Shape& input = request.only_input().shape;
  LayerDefinition definition{.layer = std::make_shared<Dense>(), .output = {input}};
  definition.output.shape.back() = config.units();
  add_linear_weights(definition, {config.units(), input.back()}, config.use_bias(), static_cast<int>(input.size()) - 1);
  return definition;
}

}  // namespace weft
