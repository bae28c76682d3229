#include "worker/layers/catalog.h"

namespace weft {
namespace {

class ActivationLayer final : public Layer {
 public:
  ActivationLayer(Activation kind, ActivationConstants constants) : kind_(kind), constants_(constants) {}

  void forward(Call& call, Script& script) const override {
    script.emplace_back(op::Activate{call.outputs[0], call.inputs[0], kind_, constants_});
  }

  void backward(Call& call, Script& script) const override {
    const Tensor& y = needs_input_for_gradient(kind_) ? call.inputs[0] : call.outputs[0];
    script.emplace_back(
        op::ActivationGradient{call.input_gradients[0], call.output_gradients[0], y, kind_, constants_});
  }

 private:
  Activation kind_;
  ActivationConstants constants_;
};

std::pair<Activation, ActivationConstants> read_activation(const proto::Layer& config) {
  if (config.has_relu()) return {Activation::kRelu, {}};
  if (config.has_sigmoid()) return {Activation::kSigmoid, {}};
  if (config.has_silu()) return {Activation::kSilu, {}};
  if (config.has_gelu()) return {config.gelu().tanh() ? Activation::kGeluTanh : Activation::kGelu, {}};
  if (config.has_leaky_relu()) {
    check_number(config.leaky_relu(), "slope", std::numeric_limits<float>::lowest());
    return {Activation::kLeakyRelu, {static_cast<float>(config.leaky_relu().slope())}};
  }
  const proto::Tanh& tanh = config.tanh();
  for (const char* field : {"output_scale", "input_scale"}) check_number(tanh, field, 1e-12, 1e12);
  if (tanh.output_scale() == 1 && tanh.input_scale() == 1) return {Activation::kTanh, {}};
  return {Activation::kScaledTanh, {static_cast<float>(tanh.output_scale()), static_cast<float>(tanh.input_scale())}};
}

}  // namespace

LayerDefinition define_activation(const LayerRequest& request) {
  const auto [kind, constants] = read_activation(request.config);
  return element_wise(std::make_shared<ActivationLayer>(kind, constants), request.only_input());
}

}  // namespace weft
