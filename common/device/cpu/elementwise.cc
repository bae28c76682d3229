// Sums, activations and updates: one pass over memory each.
#include "common/device/cpu/kernels.h"
#include "common/device/cpu/parallel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "common/device/cpu/elementwise.cc"
#include <hwy/foreach_target.h>

#include "common/device/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace weft::cpu::HWY_NAMESPACE {
namespace {

template <class Lanes>
HWY_INLINE V sum_at(const std::vector<Tensor>& terms, int64_t position, Lanes lanes) {
  V total = splat(0);
  for (const Tensor& term : terms) total += lanes.load(term.data() + position);
  return total;
}

void sum(const op::Sum& op, Range range) {
  float* out = op.out.data();
  for_each_vector(range, [&](int64_t i, auto lanes) { lanes.store(sum_at(op.terms, i, lanes), out + i); });
}

void sum_rows(const op::SumRows& op, Range columns) {
  const int64_t rows = op.in.size(0);
  const int64_t width = op.in.size(1);
  float* out = op.out.data();
  std::fill(out + columns.begin, out + columns.end, 0.0F);
  // A few rows at a time: it reads memory in order, and rounds less than one long chain would.
  constexpr int64_t kRowsAtOnce = 8;
  for (int64_t first = 0; first < rows; first += kRowsAtOnce) {
    const float* in = op.in.data() + first * width;
    const int64_t count = std::min(kRowsAtOnce, rows - first);
    for_each_vector(columns, [&](int64_t i, auto lanes) {
      V total = splat(0);
      for (int64_t row = 0; row < count; ++row) total += lanes.load(in + row * width + i);
      lanes.store(lanes.load(out + i) + total, out + i);
    });
  }
}

void apply_activation(const op::Activate& op, Range range) {
  const float* in = op.in.data();
  float* out = op.out.data();
  with_activation(op.kind, [&](auto kind) {
    for_each_vector(range, [&](int64_t i, auto lanes) {
      lanes.store(activate<decltype(kind)::value>(lanes.load(in + i)), out + i);
    });
  });
}

void apply_activation_gradient(const op::ActivationGradient& op, Range range) {
  const float* gradient = op.gradient.data();
  const float* y = op.y.data();
  float* out = op.out.data();
  with_activation(op.kind, [&](auto kind) {
    for_each_vector(range, [&](int64_t i, auto lanes) {
      lanes.store(activation_gradient<decltype(kind)::value>(lanes.load(gradient + i), lanes.load(y + i)), out + i);
    });
  });
}

void update(const op::Update& op, Range range) {
  std::visit(
      [&](const auto& rule) {
        const Updater updater(op, rule);
        for_each_vector(range, [&](int64_t i, auto lanes) { updater.apply(i, lanes, sum_at(op.shares, i, lanes)); });
      },
      op.rule);
}

}  // namespace
}  // namespace weft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace weft::cpu {

HWY_EXPORT(sum);
HWY_EXPORT(sum_rows);
HWY_EXPORT(apply_activation);
HWY_EXPORT(apply_activation_gradient);
HWY_EXPORT(update);

Kernel compile(const op::Sum& op) { return over_ranges(op, HWY_DYNAMIC_POINTER(sum), op.out.count()); }

Kernel compile(const op::SumRows& op) {
  return over_ranges(op, HWY_DYNAMIC_POINTER(sum_rows), op.in.size(1), op.in.size(0));
}

Kernel compile(const op::Activate& op) {
  return over_ranges(op, HWY_DYNAMIC_POINTER(apply_activation), op.out.count());
}

Kernel compile(const op::ActivationGradient& op) {
  return over_ranges(op, HWY_DYNAMIC_POINTER(apply_activation_gradient), op.out.count());
}

Kernel compile(const op::Update& op) { return over_ranges(op, HWY_DYNAMIC_POINTER(update), op.value.count()); }

}  // namespace weft::cpu
#endif
