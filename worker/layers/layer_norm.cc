// Layer norm and RMS norm.
#include "worker/layers/catalog.h"

namespace weft {
namespace {

class RowNorm final : public Layer {
 public:
  RowNorm(float epsilon, bool centred) : epsilon_(epsilon), centred_(centred) {}

  void forward(Call& call, Script& script) const override {
    const Tensor in = call.inputs[0].rows();
    call.saved = {call.has_backward ? Tensor({in.size(0), 2}) : Tensor()};
    script.emplace_back(op::NormaliseRows{call.outputs[0].rows(), call.saved[0], in, call.weights[0],
                                          bias_in(call.weights), epsilon_, centred_});
  }

  void backward(Call& call, Script& script) const override {
    script.emplace_back(op::NormaliseRowsGradient{call.input_gradients[0], call.weight_gradients[0],
                                                  bias_in(call.weight_gradients), call.output_gradients[0],
                                                  call.inputs[0].rows(), call.saved[0], call.weights[0], centred_});
  }

 private:
  float epsilon_;
  bool centred_;
};

}  // namespace

LayerDefinition define_layer_norm(const LayerRequest& request) {
  const proto::Layer& config = request.config;
  check_number(config.layer_norm(), "epsilon", 1e-30);
  check_number(config.rms_norm(), "epsilon", 1e-30);
  const bool centred = config.has_layer_norm();
  const Shape& shape = request.only_input().shape;
  LayerDefinition definition{
      .layer = std::make_shared<RowNorm>(
          static_cast<float>(centred ? config.layer_norm().epsilon() : config.rms_norm().epsilon()), centred),
      .output = {shape},
      .parameters = {scale_spec("weight", shape.back())},
      .shardings = by_batch(2)};
  if (centred && config.layer_norm().use_bias()) definition.parameters.push_back(bias_spec("bias", shape.back()));
  return definition;
}

}  // namespace weft
