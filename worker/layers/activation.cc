#include "worker/layers/catalog.h"

namespace weft {
namespace {

class ActivationLayer final : public Layer {
 public:
  explicit ActivationLayer(Activation kind) : kind_(kind) {}

  void forward(Call& call, Script& script) const override {
    script.emplace_back(op::Activate{call.outputs[0], call.inputs[0], kind_});
  }

  void backward(Call& call, Script& script) const override {
    script.emplace_back(
        op::ActivationGradient{call.input_gradients[0], call.output_gradients[0], call.outputs[0], kind_});
  }

 private:
  Activation kind_;
};

}  // namespace

LayerDefinition define_activation(const LayerRequest& request) {
  Activation kind = Activation::kTanh;
  if (request.config.has_relu()) kind = Activation::kRelu;
  if (request.config.has_sigmoid()) kind = Activation::kSigmoid;
  return element_wise(std::make_shared<ActivationLayer>(kind), request.only_input());
}

}  // namespace weft
