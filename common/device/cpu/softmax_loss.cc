#include <cmath>
#include <limits>

#include "common/device/cpu/kernels.h"
#include "common/device/cpu/parallel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "common/device/cpu/softmax_loss.cc"
#include <hwy/foreach_target.h>

#include "common/device/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace weft::cpu::HWY_NAMESPACE {
namespace {

// Returns {sum of losses, rows classified rightly}.
std::array<double, 2> softmax_loss(const op::SoftmaxLoss& op, Range rows) {
  const Range classes{0, op.logits.size(1)};
  const V lowest = splat(-std::numeric_limits<float>::infinity());
  std::array<double, 2> totals{};
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const float* logits = op.logits.data() + row * classes.end;
    float* gradient = op.gradient ? op.gradient.data() + row * classes.end : nullptr;
    const int32_t label = op.labels.data<int32_t>()[row];
    if (label < 0) {
      if (gradient != nullptr) std::fill_n(gradient, classes.end, 0.0F);
      continue;
    }

    V highest = lowest;
    for_each_vector(classes, [&](int64_t i, auto lanes) {
      highest = hn::Max(highest, select(lanes.mask(), lanes.load(logits + i), lowest));
    });
    const float peak = hn::ReduceMax(Floats(), highest);
    V sums = splat(0);
    for_each_vector(classes, [&](int64_t i, auto lanes) {
      const V power = hn::IfThenElseZero(lanes.mask(), exponential(lanes.load(logits + i) - splat(peak)));
      sums += power;
      if (gradient != nullptr) lanes.store(power, gradient + i);
    });
    const float sum = hn::ReduceSum(Floats(), sums);
    totals[0] += std::log(sum) + (peak - logits[label]);
    // Of equal logits, the first counts as the prediction.
    if (logits[label] == peak && std::find(logits, logits + label, peak) == logits + label) totals[1] += 1;
    if (gradient == nullptr) continue;

    const float scale = op.weight * *op.scale.data();
    for_each_vector(classes, [&](int64_t i, auto lanes) {
      lanes.store(lanes.load(gradient + i) * splat(scale / sum), gradient + i);
    });
    gradient[label] -= scale;
  }
  return totals;
}

}  // namespace
}  // namespace weft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace weft::cpu {

HWY_EXPORT(softmax_loss);

Kernel compile(const op::SoftmaxLoss& op) {
  using Totals = std::array<double, 2>;
  const int tasks = threads_for(op.logits.count());
  const auto launch = [op, tasks](std::byte* scratch) {
    auto* parts = reinterpret_cast<Totals*>(scratch);
    run_tasks(tasks, [&](int task) {
      parts[task] = HWY_DYNAMIC_DISPATCH(softmax_loss)(op, even_part(op.logits.size(0), tasks, task));
    });
    for (size_t which = 0; which < 2; ++which) {
      double total = 0;
      for (int task = 0; task < tasks; ++task) total += parts[task][which];
      op.totals.data()[which] = static_cast<float>(total);
    }
  };
  return {launch, tasks * sizeof(Totals)};
}

}  // namespace weft::cpu
#endif
