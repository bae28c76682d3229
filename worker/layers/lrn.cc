#include "worker/layers/catalog.h"

namespace weft {
namespace {

class Lrn final : public Layer {
 public:
  explicit Lrn(proto::Lrn config) : config_(std::move(config)) {}

  void forward(Call& call, Script& script) const override { write(call, call.outputs[0], {}, script); }

  void backward(Call& call, Script& script) const override {
    write(call, call.input_gradients[0], call.output_gradients[0], script);
  }

 private:
  void write(const Call& call, const Tensor& out, const Tensor& gradient, Script& script) const {
    const Tensor& in = call.inputs[0];
    script.emplace_back(op::LocalResponse{out, in.rows(in.size(1)), gradient, config_.size(),
                                          static_cast<float>(config_.alpha()), static_cast<float>(config_.beta()),
                                          static_cast<float>(config_.k())});
  }

  proto::Lrn config_;
};

}  // namespace

LayerDefinition define_lrn(const LayerRequest& request) {
  const proto::Lrn& config = request.config.lrn();
  check_number(config, "size", 1, 1 << 15);
  for (const char* field : {"alpha", "beta"}) check_number(config, field, 0);
  check_number(config, "k", 1e-30);
  return {.layer = std::make_shared<Lrn>(config),
          .output = {request.images(), Layout::kChannelsLast},
          .input_layout = Layout::kChannelsLast,
          .shardings = by_batch()};
}

}  // namespace weft
