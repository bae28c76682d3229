#include <fmt/ranges.h>

#include "common/text.h"
#include "worker/layers/catalog.h"

namespace weft {
namespace {

// The parts exchange a few numbers for each target, and never the scores.
void write_over_classes(const Call& call, op::ClassLoss op, Script& script) {
  const auto gather = [&](const Tensor& own, int phase) {
    return all_gather(script, own, Traffic::kStatistics, 2 * call.layer + phase, call.worker, call.partners);
  };
  const Tensor summary({op.scores.size(0), sizeof(op::ScoreSummary) / sizeof(float)});
  op.first_class = call.box.back().begin;
  op.all_classes = call.whole.back();
  script.emplace_back(op::SummariseScores{summary, op.scores, op.labels, op.first_class});
  op.summaries = gather(summary, 0);
  if (op.verdicts) op.verdicts = Tensor::like(call.verdicts);
  script.emplace_back(op);
  if (!op.verdicts) return;
  const std::vector<Tensor> terms = gather(op.verdicts, 1);
  script.emplace_back(op::Sum{call.verdicts, terms});
}

// The gradient is made in forward, while the error is at hand. `prototype` has the settings.
template <class Op>
class Loss final : public Layer {
 public:
  explicit Loss(Op prototype) : prototype_(std::move(prototype)) {}

  void forward(Call& call, Script& script) const override {
    call.saved = {call.has_backward ? Tensor::like(call.inputs[0]) : Tensor()};
    Op op = prototype_;
    op.total = call.loss_total;
    op.gradient = call.saved[0];
    op.verdicts = call.verdicts;
    op.labels = call.inputs[1];
    op.scale = call.loss_scale;
    if constexpr (std::is_same_v<Op, op::ClassLoss>) {
      op.scores = call.inputs[0].rows();
      if (op.gradient) op.gradient = op.gradient.rows();
      if (call.partners.size() > 1) return write_over_classes(call, op, script);
    } else {
      op.predictions = call.inputs[0];
    }
    script.emplace_back(std::move(op));
  }

  void backward(Call& call, Script& /*script*/) const override { call.input_gradients[0] = call.saved[0]; }

 private:
  Op prototype_;
};

Shape without_ones(Shape shape) {
  shape.erase(std::remove(shape.begin() + 1, shape.end(), 1), shape.end());
  return shape;
}

int read_field(const LayerRequest& request, const auto& config) {
  check_number(config, "loss_weight", 0);
  const int field = config.label() == "mask" ? -1 : find_field(request.data, config.label());
  if (field >= 0) return field;
  std::vector<std::string> names;
  for (const auto& known : request.data.fields()) names.push_back(known.name());
  std::erase(names, "mask");
  throw FieldError(config, "label", "{} needs the labels {:?}, but the data has only {}", request.title, config.label(),
                   fmt::join(names, ", "));
}

Shape shape_of_labels(const LayerRequest& request, int field) {
  return with_batch(request.only_input().shape[0], to_shape(request.data.fields(field).shape()));
}

void check_classes(const LayerRequest& request, const plan::DataShape::Field& labels, int64_t classes) {
  if (labels.has_fraction() || labels.lowest().value() < -1) {
    throw FieldError(request.config, "", "{}, but a label is a class number from 0, or -1 to leave it out",
                     describe_example(labels.has_fraction() ? labels.fraction() : labels.lowest(), "label"));
  }
  if (labels.highest().value() < 0) {
    throw FieldError(request.config, "", "{}: every label is -1, so there is no target", labels.highest().file());
  }
  if (const int named = request.data.class_names_size(); labels.name() == "label" && named > classes) {
    request.refuse("has scores for {} classes, but {} has {}; give the layer before it that many units", classes,
                   labels.highest().file(), named);
  }
  if (labels.highest().value() >= static_cast<double>(classes)) {
    throw FieldError(request.config, "", "{}, but the input of {} has {} classes, numbered 0 to {}",
                     describe_example(labels.highest(), "label"), request.title, classes, classes - 1);
  }
}

}  // namespace

LayerDefinition define_class_loss(const LayerRequest& request) {
  const bool from_logits = request.config.has_softmax_loss();
  const proto::ClassLoss& config = from_logits ? request.config.softmax_loss() : request.config.nll_loss();
  const int field = read_field(request, config);
  check_number(config, "class_weights", 0);
  check_number(config, "label_smoothing", 0, 1);
  const Shape& scores = request.only_input().shape;
  const Shape targets(scores.begin(), scores.end() - 1);
  const Shape labels = shape_of_labels(request, field);
  // Labels saved as a column, [samples, 1], are as good as a list.
  if (without_ones(targets) != without_ones(labels)) {
    request.refuse("has the input {}, so it needs labels of shape {}, but the data's are {}; {}",
                   describe_batch(scores), describe_batch(targets), describe_batch(labels),
                   targets.size() > labels.size() ? "is a flatten or a last_step missing?"
                                                  : "labels are class numbers, not one-hot rows");
  }
  const int64_t classes = scores.back();
  if (classes < 2)
    request.refuse("needs a score for each of two classes or more, but its input has one; use binary_loss");
  if (!config.class_weights().empty() && config.class_weights_size() != classes) {
    throw FieldError(config, "class_weights", "class_weights has {}, but there are {} classes",
                     count_of(config.class_weights_size(), "number"), classes);
  }
  check_classes(request, request.data.fields(field), classes);
  const std::vector<float> weights(config.class_weights().begin(), config.class_weights().end());
  const op::ClassLoss prototype{.weight = static_cast<float>(config.loss_weight()),
                                .from_logits = from_logits,
                                .class_weights = weights,
                                .smoothing = static_cast<float>(config.label_smoothing())};
  std::vector<Sharding> shardings = by_batch();
  const auto last = static_cast<int>(targets.size());
  for (const auto name : {proto::Partition::OUTPUT, proto::Partition::INPUT}) shardings.push_back({name, last, last});
  return {.layer = std::make_shared<Loss<op::ClassLoss>>(prototype),
          .shardings = shardings,
          .loss = LossSpec{LossSpec::Kind::kClasses, config.loss_weight(), field, element_count(targets) / targets[0],
                           classes, weights}};
}

LayerDefinition define_point_loss(const LayerRequest& request) {
  const bool binary = request.config.has_binary_loss();
  const proto::Loss& config = binary ? request.config.binary_loss() : request.config.mse_loss();
  const int field = read_field(request, config);
  const Shape input = without_ones(request.only_input().shape);
  const Shape labels = without_ones(shape_of_labels(request, field));
  // A flat output may be compared with images; but not [time, features] with [features, time].
  if (element_count(input) != element_count(labels) || (input != labels && input.size() > 2 && labels.size() > 2)) {
    request.refuse("has the input {}, but its labels are {}; it needs a label for each number",
                   describe_batch(request.only_input().shape), describe_batch(shape_of_labels(request, field)));
  }
  const plan::DataShape::Field& values = request.data.fields(field);
  for (const auto* extreme : {&values.lowest(), &values.highest()}) {
    // A scale of 1/255 is seldom written exactly.
    if (const double label = extreme->value() * values.scale(); binary && (label < 0 || label > 1.001)) {
      request.refuse("needs labels from 0 to 1, but {}", describe_example(*extreme, "label"));
    }
  }
  return {.layer = std::make_shared<Loss<op::PointLoss>>(
              op::PointLoss{.weight = static_cast<float>(config.loss_weight()), .binary = binary}),
          .shardings = by_batch(),
          .loss = LossSpec{binary ? LossSpec::Kind::kBinary : LossSpec::Kind::kNumbers, config.loss_weight(), field,
                           element_count(input) / input[0], binary ? 2 : 0}};
}

}  // namespace weft
