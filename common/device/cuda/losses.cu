// Softmax, and the losses.
#include "common/device/cuda/tools.cuh"

namespace weft::cuda {
namespace {

// The highest of some scores, and the sum of exp(score - that).
struct Powers {
  float peak, sum;
};

WEFT_FUNCTOR Powers joined(const Powers& a, const Powers& b) {
  const bool rises = a.peak < b.peak;
  const Powers high = rises ? b : a;
  const Powers low = rises ? a : b;
  return {high.peak, high.sum + low.sum * expf(low.peak - high.peak)};
}

// Without the label's score, and without the best class unless that is wanted.
WEFT_FUNCTOR op::ScoreSummary summarise(const Crew& crew, const float* scores, int64_t classes, bool wants_best) {
  // In one pass, since a vocabulary's rows do not stay in the cache. The start is finite, so that no infinity is
  // subtracted from another.
  const Powers powers = crew.reduce(
      classes, Powers{std::numeric_limits<float>::lowest(), 0}, [&](int64_t i) { return Powers{scores[i], 1}; },
      [](const Powers& a, const Powers& b) { return joined(a, b); });
  op::ScoreSummary summary{.peak = powers.peak, .powers = powers.sum};
  if (wants_best) {
    summary.best = -highest_of(
        crew, classes, [&](int64_t i) { return static_cast<float>(scores[i] == summary.peak ? -i : -classes); });
  }
  return summary;
}

WEFT_FUNCTOR op::ScoreSummary pooled(const List<const op::ScoreSummary*>& summaries, int64_t row) {
  op::ScoreSummary whole{-INFINITY};
  for (int i = 0; i < summaries.size(); ++i) {
    const op::ScoreSummary part = summaries[i][row];
    whole.best = part.peak > whole.peak ? part.best : whole.best;
    whole.peak = fmaxf(whole.peak, part.peak);
    whole.label_score += part.label_score;
  }
  for (int i = 0; i < summaries.size(); ++i)
    whole.powers += summaries[i][row].powers * expf(summaries[i][row].peak - whole.peak);
  return whole;
}

// The scores of some classes of one target.
struct Scores {
  WEFT_FUNCTOR bool has(int64_t of) const { return of >= first && of < first + count; }
  WEFT_FUNCTOR float of(int64_t which) const { return has(which) ? values[which - first] : 0; }

  const float* values;
  int64_t first, count;
};

WEFT_FUNCTOR op::Verdict judge(const Crew& crew, const Scores& scores, int32_t label, const op::ScoreSummary& whole,
                               float cross_entropy) {
  const float rank = sum_over(crew, scores.count, [&](int64_t i) {
    const int64_t other = scores.first + i;
    return (other < label ? scores.values[i] >= whole.label_score
                          : other > label && scores.values[i] > whole.label_score)
               ? 1.0F
               : 0;
  });
  const float margin = scores.of(1) - scores.of(0);
  if (scores.first > 0) return {0, 0, rank, 0, margin};
  return {static_cast<float>(label), cross_entropy, rank, whole.best, margin};
}

}  // namespace

void launch(Launcher& launcher, const op::Softmax& op) {
  const int64_t width = op.in.size(1);
  const float* in = op.in.data();
  float* out = op.out.data();
  for_each_row(launcher, op.in.size(0), width, [=, logarithm = op.logarithm] __device__(const Crew& crew, int64_t row) {
    const op::ScoreSummary summary = summarise(crew, in + row * width, width, false);
    crew.each(width, [&](int64_t i) {
      const float shifted = in[row * width + i] - summary.peak;
      out[row * width + i] = logarithm ? shifted - logf(summary.powers) : expf(shifted) / summary.powers;
    });
  });
}

void launch(Launcher& launcher, const op::SoftmaxGradient& op) {
  const int64_t width = op.y.size(1);
  const float* gradients = op.gradient.data();
  const float* results = op.y.data();
  float* out = op.out.data();
  for_each_row(launcher, op.y.size(0), width, [=, logarithm = op.logarithm] __device__(const Crew& crew, int64_t row) {
    const float* gradient = gradients + row * width;
    const float* y = results + row * width;
    const float sum = sum_over(crew, width, [&](int64_t i) { return logarithm ? gradient[i] : gradient[i] * y[i]; });
    crew.each(width, [&](int64_t i) {
      out[row * width + i] = logarithm ? gradient[i] - expf(y[i]) * sum : y[i] * (gradient[i] - sum);
    });
  });
}

void launch(Launcher& launcher, const op::SummariseScores& op) {
  const Scores all{op.scores.data(), op.first_class, op.scores.size(1)};
  const auto* labels = op.labels.data<int32_t>();
  auto* summaries = op.summary.data<op::ScoreSummary>();
  for_each_row(launcher, op.scores.size(0), all.count, [=] __device__(const Crew& crew, int64_t row) {
    const Scores scores{all.values + row * all.count, all.first, all.count};
    op::ScoreSummary summary = summarise(crew, scores.values, scores.count, true);
    summary.best += static_cast<float>(scores.first);
    summary.label_score = scores.of(labels[row]);
    if (crew.leads()) summaries[row] = summary;
  });
}

// A row's target is (1 - smoothing) times its label's weight there, plus smoothing / classes times each class's weight.
void launch(Launcher& launcher, const op::ClassLoss& op) {
  const int64_t rows = op.scores.size(0);
  const Scores all{op.scores.data(), op.first_class, op.scores.size(1)};
  const auto classes = static_cast<float>(op.summaries.empty() ? all.count : op.all_classes);
  const float* weights = op.class_weights.empty() ? nullptr : launcher.constant(op.class_weights);
  const float smoothing = op.smoothing;
  double spread_sum = op.class_weights.empty() ? smoothing : 0;
  for (const float weight : op.class_weights) spread_sum += smoothing / classes * weight;
  const auto summaries = addresses_of<op::ScoreSummary>(launcher, op.summaries);
  const auto* labels = op.labels.data<int32_t>();
  const float* scale = op.scale.data();
  const Numbers gradients(op.gradient);
  const int64_t score_stride = op.scores.strides()[0];
  const int64_t gradient_stride = op.gradient ? op.gradient.strides()[0] : 0;
  auto* verdicts = op.verdicts.data<op::Verdict>();
  float* losses = launcher.take(rows);
  const auto each_row = [=, from_logits = op.from_logits, loss_weight = op.weight] __device__(const Crew& crew,
                                                                                              int64_t row) {
    const Scores scores{all.values + row * score_stride, all.first, all.count};
    const int32_t label = labels[row];
    const auto write = [&](float loss, const op::Verdict& verdict, const auto& slope) {
      if (crew.leads()) losses[row] = loss;
      if (crew.leads() && verdicts != nullptr) verdicts[row] = verdict;
      if (!gradients) return;
      crew.transform(all.count, slope, [&](int64_t i, float value) {
        Piece<1>{row, i, row * gradient_stride + i}.put(gradients, Pack<1>{value});
      });
    };
    if (label < 0) return write(0, {all.first == 0 ? -1.0F : 0}, [](int64_t) { return 0.0F; });

    op::ScoreSummary whole =
        summaries.size() > 0 ? pooled(summaries, row) : summarise(crew, scores.values, all.count, verdicts != nullptr);
    if (summaries.size() == 0) whole.label_score = scores.of(label);
    if (!from_logits) whole = {0, whole.best, 1, whole.label_score};
    const auto spread = [&, each = smoothing / classes](int64_t i) {
      return each * (weights != nullptr ? weights[all.first + i] : 1);
    };
    const auto surprise = [&, log_sum = logf(whole.powers)](float score) { return log_sum + (whole.peak - score); };
    const float own = (1 - smoothing) * (weights != nullptr ? weights[label] : 1);
    float loss = scores.has(label) ? own * surprise(whole.label_score) : 0;
    if (smoothing > 0)
      loss += sum_over(crew, all.count, [&](int64_t i) { return spread(i) * surprise(scores.values[i]); });
    const float per_power = (own + static_cast<float>(spread_sum)) / whole.powers;
    const op::Verdict verdict =
        verdicts != nullptr ? judge(crew, scores, label, whole, surprise(whole.label_score)) : op::Verdict{};
    const float factor = loss_weight * *scale;
    write(loss, verdict, [&](int64_t i) {
      const float predicted = from_logits ? expf(scores.values[i] - whole.peak) * per_power : 0;
      return factor * (predicted - spread(i) - (all.first + i == label ? own : 0));
    });
  };
  for_each_row(launcher, rows, all.count, each_row);
  sum_all(launcher, op.total.data(), rows, [=] __device__(int64_t row) { return losses[row]; });
}

void launch(Launcher& launcher, const op::PointLoss& op) {
  const float* predictions = op.predictions.data();
  const float* labels = op.labels.data();
  const float* scale = op.scale.data();
  float* gradient = op.gradient.data();
  auto* verdicts = op.verdicts.data<op::Verdict>();
  sum_all(launcher, op.total.data(), op.predictions.count(),
          [=, binary = op.binary, weight = op.weight] __device__(int64_t i) {
            const PointError error = point_error(binary, predictions[i], labels[i]);
            if (gradient != nullptr) gradient[i] = error.slope * (weight * *scale);
            if (verdicts != nullptr) verdicts[i] = op::judge_point(binary, predictions[i], labels[i]);
            return error.loss;
          });
}

}  // namespace weft::cuda
