#include "worker/layers/catalog.h"

namespace weft {
namespace {

// The gradient is made in forward, while the softmax is at hand.
class SoftmaxLoss final : public Layer {
 public:
  explicit SoftmaxLoss(float weight) : weight_(weight) {}

  void forward(Call& call, Script& script) const override {
    if (call.training) call.saved = Tensor::like(call.inputs[0]);
    script.emplace_back(op::SoftmaxLoss{.totals = call.loss_totals,
                                        .gradient = call.training ? call.saved.rows() : Tensor(),
                                        .logits = call.inputs[0].rows(),
                                        .labels = call.inputs[1],
                                        .scale = call.loss_scale,
                                        .weight = weight_});
  }

  void backward(Call& call, Script& /*script*/) const override { call.input_gradients[0] = call.saved; }

 private:
  float weight_;
};

Shape without_ones(Shape shape) {
  shape.erase(std::remove(shape.begin() + 1, shape.end(), 1), shape.end());
  return shape;
}

}  // namespace

LayerDefinition define_softmax_loss(const LayerRequest& request) {
  const proto::SoftmaxLoss& config = request.config.softmax_loss();
  check_number(config, "loss_weight", 0);
  if (config.label() != "label") {
    throw FieldError(config, "label", R"(label is "{}", but the data's only labels are "label")", config.label());
  }
  const Shape& logits = request.only_input().shape;
  const Shape targets(logits.begin(), logits.end() - 1);
  // Labels saved as a column, [samples, 1], are as good as a list.
  if (without_ones(targets) != without_ones(request.labels)) {
    request.refuse("has the input {}, so it needs labels of shape {}, but the data's are {}; {}",
                   describe_batch(logits), describe_batch(targets), describe_batch(request.labels),
                   targets.size() > request.labels.size() ? "is a flatten missing?"
                                                          : "labels are class numbers, not one-hot rows");
  }
  if (logits.back() < 2) request.refuse("needs a score for each of two classes or more, but its input has one");
  return {.layer = std::make_shared<SoftmaxLoss>(static_cast<float>(config.loss_weight())),
          .shardings = {{proto::Partition::BATCH, 0, 0, {}}},
          .loss = LossSpec{logits.back(), config.loss_weight()}};
}

}  // namespace weft
