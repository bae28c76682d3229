// The normalisations that work along each row: layer norm, RMS norm and local response.
#include "common/device/cpu/kernels.h"
#include "common/device/cpu/parallel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "common/device/cpu/row_norm.cc"
#include <hwy/foreach_target.h>

#include "common/device/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace weft::cpu::HWY_NAMESPACE {
namespace {

void normalise_rows(const op::NormaliseRows& op, Range rows) {
  const Range columns{0, op.in.size(1)};
  const float each = 1 / static_cast<float>(columns.end);
  const float* weight = op.weight.data();
  const float* bias = op.bias.data();
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const float* in = op.in.data() + row * columns.end;
    float* out = op.out.data() + row * columns.end;
    const float mean =
        op.centred ? each * sum_over(columns, [&](int64_t i, auto lanes) { return lanes.load(in + i); }) : 0;
    const float variance = each * sum_over(columns, [&](int64_t i, auto lanes) {
                             const V distance = hn::IfThenElseZero(lanes.mask(), lanes.load(in + i) - splat(mean));
                             return distance * distance;
                           });
    const float scale = 1 / std::sqrt(variance + op.epsilon);
    if (op.scales) std::ranges::copy(std::array{mean, scale}, op.scales.data() + 2 * row);
    for_each_vector(columns, [&](int64_t i, auto lanes) {
      const V scaled = (lanes.load(in + i) - splat(mean)) * splat(scale) * lanes.load(weight + i);
      lanes.store(bias != nullptr ? scaled + lanes.load(bias + i) : scaled, out + i);
    });
  }
}

// `sums` gets this task's part of the weight's gradient and then of the bias's.
void normalise_rows_gradient(const op::NormaliseRowsGradient& op, Range rows, float* sums) {
  const Range columns{0, op.in.size(1)};
  const float each = 1 / static_cast<float>(columns.end);
  const float* weight = op.weight.data();
  float* bias_sums = sums + columns.end;
  std::fill_n(sums, 2 * columns.end, 0.0F);
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const float* in = op.in.data() + row * columns.end;
    const float* gradient = op.gradient.data() + row * columns.end;
    const V mean = splat(op.scales.data()[2 * row]);
    const V scale = splat(op.scales.data()[2 * row + 1]);
    V plain = splat(0);
    V weighted = splat(0);
    for_each_vector(columns, [&](int64_t i, auto lanes) {
      const V g = lanes.load(gradient + i);
      const V term = g * (lanes.load(in + i) - mean) * scale;
      plain += g * lanes.load(weight + i);
      weighted += term * lanes.load(weight + i);
      lanes.store(lanes.load(sums + i) + term, sums + i);
      lanes.store(lanes.load(bias_sums + i) + g, bias_sums + i);
    });
    if (!op.out) continue;
    float* out = op.out.data() + row * columns.end;
    const V mean_gradient = splat(op.centred ? each * sum_of(plain) : 0);
    const V slope = splat(each * sum_of(weighted)) * scale;
    for_each_vector(columns, [&](int64_t i, auto lanes) {
      const V own = lanes.load(gradient + i) * lanes.load(weight + i) - mean_gradient;
      lanes.store((own - (lanes.load(in + i) - mean) * slope) * scale, out + i);
    });
  }
}

// The scratch memory holds two rows with `size` zeros on either side, and a row of factors.
void local_response(const op::LocalResponse& op, Range rows, float* scratch) {
  const Range columns{0, op.in.size(1)};
  float* const squares = scratch + op.size;
  float* const terms = squares + columns.end + op.size;
  float* const factors = terms + columns.end + op.size;
  std::fill(scratch, factors, 0.0F);
  const auto window_sum = [&](const float* first, auto lanes) {
    V sum = splat(0);
    for (int64_t i = 0; i < op.size; ++i) sum += lanes.load(first + i);
    return sum;
  };
  const V gain = splat(op.alpha / static_cast<float>(op.size));
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const float* in = op.in.data() + row * columns.end;
    const float* gradient = op.gradient ? op.gradient.data() + row * columns.end : nullptr;
    float* out = op.out.data() + row * columns.end;
    for_each_vector(columns,
                    [&](int64_t i, auto lanes) { lanes.store(lanes.load(in + i) * lanes.load(in + i), squares + i); });
    for_each_vector(columns, [&](int64_t i, auto lanes) {
      const V base = splat(op.k) + gain * window_sum(squares + i - op.size / 2, lanes);
      const V factor = exponential(splat(-op.beta) * hn::Log(Floats(), base));
      if (gradient == nullptr) return lanes.store(lanes.load(in + i) * factor, out + i);
      lanes.store(factor, factors + i);
      lanes.store(lanes.load(gradient + i) * lanes.load(in + i) * factor / base, terms + i);
    });
    if (gradient == nullptr) continue;
    for_each_vector(columns, [&](int64_t i, auto lanes) {
      const V through_others = splat(2 * op.beta) * gain * window_sum(terms + i - (op.size - 1) / 2, lanes);
      lanes.store(lanes.load(gradient + i) * lanes.load(factors + i) - lanes.load(in + i) * through_others, out + i);
    });
  }
}

}  // namespace
}  // namespace weft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace weft::cpu {

HWY_EXPORT(normalise_rows);
HWY_EXPORT(normalise_rows_gradient);
HWY_EXPORT(local_response);

Kernel compile(const op::NormaliseRows& op) {
  return over_ranges(op, HWY_DYNAMIC_POINTER(normalise_rows), op.in.size(0), op.in.size(1));
}

Kernel compile(const op::NormaliseRowsGradient& op) {
  const int64_t width = op.in.size(1);
  const int64_t stride = round_up(2 * width, 16);
  const Kernel rows = with_scratch(op, HWY_DYNAMIC_POINTER(normalise_rows_gradient), op.in.size(0), width, stride);
  const auto launch = [=](std::byte* scratch) {
    rows.launch(scratch);
    auto* sums = reinterpret_cast<float*>(scratch);
    const auto* end = reinterpret_cast<const float*>(scratch + rows.scratch_bytes);
    for (const float* other = sums + stride; other < end; other += stride) {
      std::transform(sums, sums + 2 * width, other, sums, std::plus());
    }
    if (op.weight_gradient) std::copy_n(sums, width, op.weight_gradient.data());
    if (op.bias_gradient) std::copy_n(sums + width, width, op.bias_gradient.data());
  };
  return {launch, rows.scratch_bytes};
}

Kernel compile(const op::LocalResponse& op) {
  return with_scratch(op, HWY_DYNAMIC_POINTER(local_response), op.in.size(0), op.in.size(1),
                      3 * (op.in.size(1) + op.size));
}

}  // namespace weft::cpu
#endif
