#include "worker/layers/catalog.h"
#include "worker/layers/window.h"

namespace weft {
namespace {

class Pool final : public Layer {
 public:
  Pool(const Window& window, op::Pooling kind) : window_(window), kind_(kind) {}

  void forward(Call& call, Script& script) const override {
    const bool chooses = call.has_backward && kind_ == op::Pooling::kMax;
    call.saved = {chooses ? Tensor::like(call.outputs[0], DataType::kInt32) : Tensor()};
    script.emplace_back(op::Pool{call.outputs[0], call.inputs[0], call.saved[0], window_, kind_});
  }

  void backward(Call& call, Script& script) const override {
    script.emplace_back(
        op::PoolGradient{call.input_gradients[0], call.output_gradients[0], call.saved[0], window_, kind_});
  }

 private:
  Window window_;
  op::Pooling kind_;
};

Window read_window(const LayerRequest& request, const proto::Pool& config) {
  if (config.global()) {
    if (config.kernel_size() + config.stride_size() + config.pad_size() > 0) {
      throw FieldError(config, "global", "a global pool covers the whole image, so it takes no kernel, stride or pad");
    }
    return {{request.images()[2], request.images()[3]}, {1, 1}, {0, 0}};
  }
  require_field(config, "kernel", request.title, "2");
  const auto kernel = read_pair(config, "kernel", config.kernel(), 1, {});
  const auto pad = read_pair(config, "pad", config.pad(), 0, {0, 0});
  if (2 * pad[0] > kernel[0] || 2 * pad[1] > kernel[1]) {
    throw FieldError(config, "pad", "pad is {}x{}, but may be at most half of the {}x{} kernel", pad[0], pad[1],
                     kernel[0], kernel[1]);
  }
  return {kernel, read_pair(config, "stride", config.stride(), 1, kernel), pad};
}

}  // namespace

LayerDefinition define_pool(const LayerRequest& request) {
  const bool is_max = request.config.has_max_pool();
  const Window window = read_window(request, is_max ? request.config.max_pool() : request.config.avg_pool());
  return {.layer = std::make_shared<Pool>(window, is_max ? op::Pooling::kMax : op::Pooling::kAverage),
          .output = slide(request, window, request.images()[1]),
          .input_layout = Layout::kChannelsLast,
          .shardings = independent_along(2, 1)};
}

}  // namespace weft
