#include "worker/layers/catalog.h"

namespace weft {
namespace {

// y[..., units] = x[..., inputs] weight[units, inputs]^T + bias[units]
class Dense final : public Layer {
  void forward(Call& call, Script& script) const override {
    script.emplace_back(op::Matmul{.out = call.outputs[0].rows(),
                                   .a = call.inputs[0].rows(),
                                   .b = call.weights[0].transposed(),
                                   .bias = bias_in(call.weights)});
  }

  void backward(Call& call, Script& script) const override {
    const Tensor gradient = call.output_gradients[0].rows();
    if (call.input_gradients[0]) {
      script.emplace_back(op::Matmul{.out = call.input_gradients[0].rows(), .a = gradient, .b = call.weights[0]});
    }
    if (const Tensor bias = bias_in(call.weight_gradients)) script.emplace_back(op::SumRows{bias, gradient});
    script.emplace_back(
        op::Matmul{.out = call.weight_gradients[0], .a = gradient.transposed(), .b = call.inputs[0].rows()});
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
