#include "worker/layers/catalog.h"

namespace weft {
namespace {

class Softmax final : public Layer {
 public:
  explicit Softmax(bool logarithm) : logarithm_(logarithm) {}

  void forward(Call& call, Script& script) const override {
    script.emplace_back(op::Softmax{call.outputs[0].rows(), call.inputs[0].rows(), logarithm_});
  }

  void backward(Call& call, Script& script) const override {
    script.emplace_back(op::SoftmaxGradient{call.input_gradients[0].rows(), call.output_gradients[0].rows(),
                                            call.outputs[0].rows(), logarithm_});
  }

 private:
  bool logarithm_;
};

}  // namespace

LayerDefinition define_softmax(const LayerRequest& request) {
  return {.layer = std::make_shared<Softmax>(request.config.has_log_softmax()),
          .output = {request.only_input().shape},
          .shardings = by_batch()};
}

}  // namespace weft
