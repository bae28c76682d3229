// Softmax, and the losses.
#include "common/device/cpu/kernels.h"
#include "common/device/cpu/parallel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "common/device/cpu/losses.cc"
#include <hwy/foreach_target.h>

#include "common/device/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace weft::cpu::HWY_NAMESPACE {
namespace {

void softmax(const op::Softmax& op, Range rows) {
  const int64_t width = op.in.size(1);
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const float* in = op.in.data() + row * width;
    float* out = op.out.data() + row * width;
    const float peak = highest_of(in, width);
    const float sum = sum_of_powers(in, width, peak, op.logarithm ? nullptr : out);
    const V factor = splat(op.logarithm ? std::log(sum) : 1 / sum);
    for_each_vector({0, width}, [&](int64_t i, auto lanes) {
      lanes.store(op.logarithm ? lanes.load(in + i) - splat(peak) - factor : lanes.load(out + i) * factor, out + i);
    });
  }
}

void softmax_gradient(const op::SoftmaxGradient& op, Range rows) {
  const int64_t width = op.y.size(1);
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const float* gradient = op.gradient.data() + row * width;
    const float* y = op.y.data() + row * width;
    float* out = op.out.data() + row * width;
    const V sum = splat(sum_over({0, width}, [&](int64_t i, auto lanes) {
      return op.logarithm ? lanes.load(gradient + i) : lanes.load(gradient + i) * lanes.load(y + i);
    }));
    for_each_vector({0, width}, [&](int64_t i, auto lanes) {
      const V g = lanes.load(gradient + i);
      lanes.store(op.logarithm ? g - exponential(lanes.load(y + i)) * sum : lanes.load(y + i) * (g - sum), out + i);
    });
  }
}

int64_t position_of(float score, const float* scores, int64_t count) {
  return std::find(scores, scores + count, score) - scores;
}

void summarise_scores(const op::SummariseScores& op, Range rows) {
  const Range classes{0, op.scores.size(1)};
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const float* scores = op.scores.data() + row * classes.end;
    const int64_t place = op.labels.data<int32_t>()[row] - op.first_class;
    const float peak = highest_of(scores, classes.end);
    op.summary.data<op::ScoreSummary>()[row] = {
        peak, static_cast<float>(op.first_class + position_of(peak, scores, classes.end)),
        sum_of_powers(scores, classes.end, peak, nullptr), classes.contains(place) ? scores[place] : 0};
  }
}

op::ScoreSummary pooled(const std::vector<Tensor>& summaries, int64_t row) {
  op::ScoreSummary whole{.peak = -INFINITY};
  for (const Tensor& summary : summaries) {
    const op::ScoreSummary& part = summary.data<op::ScoreSummary>()[row];
    if (part.peak > whole.peak) std::tie(whole.peak, whole.best) = std::pair(part.peak, part.best);
    whole.label_score += part.label_score;
  }
  for (const Tensor& summary : summaries) {
    const op::ScoreSummary& part = summary.data<op::ScoreSummary>()[row];
    whole.powers += part.powers * std::exp(part.peak - whole.peak);
  }
  return whole;
}

op::Verdict judge(const op::ClassLoss& op, const float* scores, int32_t label, const op::ScoreSummary& whole,
                  float cross_entropy) {
  const Range classes{0, op.scores.size(1)};
  const auto place = [&](int64_t of) { return scores + std::clamp<int64_t>(of - op.first_class, 0, classes.end); };
  const auto score = [&](int64_t of) { return classes.contains(of - op.first_class) ? *place(of) : 0; };
  const auto above =
      std::count_if(scores, place(label), [&](float other) { return other >= whole.label_score; }) +
      std::count_if(place(label + 1), scores + classes.end, [&](float other) { return other > whole.label_score; });
  op::Verdict verdict{.rank = static_cast<float>(above), .margin = score(1) - score(0)};
  if (op.first_class > 0) return verdict;
  verdict.label = static_cast<float>(label);
  verdict.error = cross_entropy;
  verdict.prediction = op.summaries.empty()
                           ? static_cast<float>(position_of(highest_of(scores, classes.end), scores, classes.end))
                           : whole.best;
  return verdict;
}

// A row's target is (1 - smoothing) times its label's weight there, plus smoothing / classes times each class's weight.
void class_loss(const op::ClassLoss& op, Range rows, double* total) {
  const Range classes{0, op.scores.size(1)};
  const Range all{0, op.summaries.empty() ? classes.end : op.all_classes};
  const float* weights = op.class_weights.empty() ? nullptr : op.class_weights.data();
  const V each = splat(op.smoothing / static_cast<float>(all.end));
  const auto spread_of = [&](int64_t i, auto lanes) {
    return weights != nullptr ? each * lanes.load(weights + i) : hn::IfThenElseZero(lanes.mask(), each);
  };
  const auto spread = [&](int64_t i, auto lanes) { return spread_of(op.first_class + i, lanes); };
  const float spread_here = sum_over(classes, spread);
  const float spread_sum = sum_over(all, spread_of);
  const float scale = op.weight * *op.scale.data();
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const float* scores = op.scores.data() + row * classes.end;
    float* gradient = op.gradient ? op.gradient.data() + row * classes.end : nullptr;
    const int32_t label = op.labels.data<int32_t>()[row];
    if (gradient != nullptr && (label < 0 || !op.from_logits)) std::fill_n(gradient, classes.end, 0.0F);
    if (label < 0 && op.verdicts) op.verdicts.data<op::Verdict>()[row] = {.label = op.first_class == 0 ? -1.0F : 0};
    if (label < 0) continue;
    const bool has_label = classes.contains(label - op.first_class);
    const float own = (1 - op.smoothing) * (weights != nullptr ? weights[label] : 1);
    op::ScoreSummary whole =
        op.summaries.empty() ? op::ScoreSummary{.label_score = scores[label]} : pooled(op.summaries, row);
    if (!op.from_logits) {
      whole.peak = 0;
      whole.powers = 1;
    } else if (op.summaries.empty()) {
      whole.peak = highest_of(scores, classes.end);
      whole.powers = sum_of_powers(scores, classes.end, whole.peak, gradient);
    } else if (gradient != nullptr) {
      sum_of_powers(scores, classes.end, whole.peak, gradient);
    }
    const float cross_entropy = std::log(whole.powers) + (whole.peak - whole.label_score);
    if (has_label) *total += own * cross_entropy;
    if (op.smoothing > 0) {
      *total += spread_here * std::log(whole.powers) + sum_over(classes, [&](int64_t i, auto lanes) {
                  return spread(i, lanes) * (splat(whole.peak) - lanes.load(scores + i));
                });
    }
    if (op.verdicts) op.verdicts.data<op::Verdict>()[row] = judge(op, scores, label, whole, cross_entropy);
    if (gradient == nullptr) continue;
    const V per_power = splat(scale * (own + spread_sum) / whole.powers);
    for_each_vector(op.from_logits || op.smoothing > 0 ? classes : Range{}, [&](int64_t i, auto lanes) {
      lanes.store(lanes.load(gradient + i) * per_power - splat(scale) * spread(i, lanes), gradient + i);
    });
    if (has_label) gradient[label - op.first_class] -= scale * own;
  }
}

void point_loss(const op::PointLoss& op, Range range, double* total) {
  const float* predictions = op.predictions.data();
  const float* labels = op.labels.data();
  float* gradient = op.gradient.data();
  const V scale = splat(op.weight * *op.scale.data());
  constexpr int64_t kBlock = 1024;
  for (int64_t first = range.begin; first < range.end; first += kBlock) {
    V sums = splat(0);
    for_each_vector({first, std::min(range.end, first + kBlock)}, [&](int64_t i, auto lanes) {
      const PointError error = point_error(op.binary, lanes.load(predictions + i), lanes.load(labels + i));
      sums += hn::IfThenElseZero(lanes.mask(), error.loss);
      if (gradient != nullptr) lanes.store(error.slope * scale, gradient + i);
    });
    *total += sum_of(sums);
  }
  for (int64_t i = range.begin; op.verdicts && i < range.end; ++i)
    op.verdicts.data<op::Verdict>()[i] = op::judge_point(op.binary, predictions[i], labels[i]);
}

}  // namespace
}  // namespace weft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace weft::cpu {

HWY_EXPORT(softmax);
HWY_EXPORT(softmax_gradient);
HWY_EXPORT(summarise_scores);
HWY_EXPORT(class_loss);
HWY_EXPORT(point_loss);

Kernel compile(const op::Softmax& op) {
  return over_ranges(op, HWY_DYNAMIC_POINTER(softmax), op.in.size(0), op.in.size(1));
}

Kernel compile(const op::SoftmaxGradient& op) {
  return over_ranges(op, HWY_DYNAMIC_POINTER(softmax_gradient), op.y.size(0), op.y.size(1));
}

Kernel compile(const op::SummariseScores& op) {
  return over_ranges(op, HWY_DYNAMIC_POINTER(summarise_scores), op.scores.size(0), op.scores.size(1));
}

Kernel compile(const op::ClassLoss& op) {
  return summing(op, HWY_DYNAMIC_POINTER(class_loss), op.scores.size(0), op.scores.size(1), 1,
                 [total = op.total](const double* sum) { *total.data() = static_cast<float>(*sum); });
}

Kernel compile(const op::PointLoss& op) {
  return summing(op, HWY_DYNAMIC_POINTER(point_loss), op.predictions.count(), 1, 1,
                 [total = op.total](const double* sum) { *total.data() = static_cast<float>(*sum); });
}

}  // namespace weft::cpu
#endif
