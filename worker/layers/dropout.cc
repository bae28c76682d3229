#include "worker/layers/catalog.h"

namespace weft {
namespace {

// Backward draws the mask again, so none is stored.
class Dropout final : public Layer {
 public:
  Dropout(float rate, uint64_t key, Layout layout) : rate_(rate), key_(key), layout_(layout) {}

  void forward(Call& call, Script& script) const override { drop(call, call.outputs[0], call.inputs[0], script); }

  void backward(Call& call, Script& script) const override {
    drop(call, call.input_gradients[0], call.output_gradients[0], script);
  }

 private:
  void drop(const Call& call, Tensor& out, const Tensor& in, Script& script) const {
    if (!call.training || rate_ == 0) {
      out = in;
      return;
    }
    // A part is cut from the batch, and along at most one other dimension.
    const Shape strides = dense_strides(call.whole, layout_);
    Stretches place{0, in.count(), in.count()};
    for (size_t dim = 0; dim < strides.size(); ++dim) {
      place.first += call.box[dim].begin * strides[dim];
      if (dim == 0 || in.size(dim) == call.whole[dim]) continue;
      place.run = in.size(dim) * strides[dim];
      place.stride = call.whole[dim] * strides[dim];
    }
    script.emplace_back(op::Dropout{out, in, call.step, rate_, key_, place});
  }

  float rate_;
  uint64_t key_;
  Layout layout_;
};

}  // namespace

LayerDefinition define_dropout(const LayerRequest& request) {
  const proto::Dropout& config = request.config.dropout();
  check_number(config, "rate", 0, 0.999);
  const TensorSpec& input = request.only_input();
  return element_wise(std::make_shared<Dropout>(static_cast<float>(config.rate()), request.random_key, input.layout),
                      input);
}

}  // namespace weft
