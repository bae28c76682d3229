#include "worker/layers/catalog.h"
#include "worker/layers/window.h"

namespace weft {
namespace {

class Conv final : public Layer {
 public:
  explicit Conv(const Window& window) : window_(window) {}

  void forward(Call& call, Script& script) const override {
    script.emplace_back(op::Convolve{call.outputs[0], call.inputs[0], call.weights[0], bias_in(call.weights), window_});
  }

  void backward(Call& call, Script& script) const override {
    const Tensor& gradient = call.output_gradients[0];
    if (call.input_gradients[0]) {
      script.emplace_back(op::ConvolveInputGradient{call.input_gradients[0], gradient, call.weights[0], window_});
    }
    if (!call.weight_gradients[0]) return;
    script.emplace_back(op::ConvolveWeightGradient{call.weight_gradients[0], bias_in(call.weight_gradients), gradient,
                                                   call.inputs[0], window_});
  }

 private:
  Window window_;
};

}  // namespace

LayerDefinition define_conv(const LayerRequest& request) {
  const proto::Conv& config = request.config.conv();
  require_field(config, "channels", request.title, "32");
  check_number(config, "channels", 1, kMaxElements);
  require_field(config, "kernel", request.title, "3");
  const Window window{
      read_pair(config, "kernel", config.kernel(), 1, {}), read_pair(config, "stride", config.stride(), 1, {1, 1}),
      read_pair(config, "pad", config.pad(), 0, {0, 0}), read_pair(config, "dilation", config.dilation(), 1, {1, 1})};
  check_number(config, "groups", 1, kMaxElements);
  const int64_t inputs = request.images()[1];
  if (inputs % config.groups() != 0 || config.channels() % config.groups() != 0) {
    throw FieldError(config, "groups", "groups is {}, but must divide both the {} input and the {} output channels",
                     config.groups(), inputs, config.channels());
  }
  LayerDefinition definition{.layer = std::make_shared<Conv>(window),
                             .output = slide(request, window, config.channels()),
                             .input_layout = Layout::kChannelsLast};
  add_linear_weights(definition, {config.channels(), inputs / config.groups(), window.kernel[0], window.kernel[1]},
                     config.use_bias(), 1);
  if (config.groups() > 1) {
    definition.shardings = by_batch(2);
    definition.shardings.push_back({proto::Partition::OUTPUT, 1, 1, {0, 0}, config.groups()});
  }
  return definition;
}

}  // namespace weft
