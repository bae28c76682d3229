// Sums, activations and updates: one pass over memory each.
#include "common/device/cpu/kernels.h"
#include "common/device/cpu/parallel.h"
#include "common/random.h"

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

void add_row(const op::AddRow& op, Range rows) {
  const int64_t width = op.in.size(1);
  const float* added = op.row.data();
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const float* in = op.in.data() + row * width;
    float* out = op.out.data() + row * width;
    for_each_vector({0, width},
                    [&](int64_t i, auto lanes) { lanes.store(lanes.load(in + i) + lanes.load(added + i), out + i); });
  }
}

void sum_squares(const op::SumSquares& op, Range range, double* sum) {
  const float* in = op.in.data();
  constexpr int64_t kBlock = 4096;
  for (int64_t first = range.begin; first < range.end; first += kBlock) {
    *sum += sum_over({first, std::min(range.end, first + kBlock)},
                     [&](int64_t i, auto lanes) { return lanes.load(in + i) * lanes.load(in + i); });
  }
}

void multiply_numbers(const op::Multiply& op, Range range) {
  const float* a = op.a.data();
  const float* b = op.b.data();
  float* out = op.out.data();
  const bool single = op.b.count() == 1;
  for_each_vector(range, [&](int64_t i, auto lanes) {
    lanes.store(lanes.load(a + i) * (single ? splat(*b) : lanes.load(b + i)), out + i);
  });
}

void apply_activation(const op::Activate& op, Range range) {
  const float* in = op.in.data();
  float* out = op.out.data();
  const ActivationConstants constants = op.constants;
  with_activation<Activation::kSilu>(op.kind, [&](auto kind) {
    for_each_vector(range, [&](int64_t i, auto lanes) {
      lanes.store(activate<decltype(kind)::value>(lanes.load(in + i), constants), out + i);
    });
  });
}

void apply_activation_gradient(const op::ActivationGradient& op, Range range) {
  const float* gradient = op.gradient.data();
  const float* y = op.y.data();
  float* out = op.out.data();
  const ActivationConstants constants = op.constants;
  with_activation<Activation::kSilu>(op.kind, [&](auto kind) {
    for_each_vector(range, [&](int64_t i, auto lanes) {
      lanes.store(activation_gradient<decltype(kind)::value>(lanes.load(gradient + i), lanes.load(y + i), constants),
                  out + i);
    });
  });
}

void drop_out(const op::Dropout& op, Range range) {
  const int64_t step = *op.step.data<int64_t>();
  const V lowest_kept = splat(op.rate * 65536);
  const V scale = splat(1 / (1 - op.rate));
  const uint64_t key = op.key;
  HWY_ALIGN int32_t lots[kLotsPerDraw];
  for (int64_t at = range.begin, count = 0; at < range.end; at += count) {
    const int64_t number = op.place.first + at / op.place.run * op.place.stride + at % op.place.run;
    const int64_t skipped = number % kLotsPerDraw;
    count = std::min({kLotsPerDraw - skipped, op.place.run - at % op.place.run, range.end - at});
    const int64_t first_block = number / kLotsPerDraw * kBlocksPerDraw;
#pragma GCC unroll 1  // so that it is vectorised instead
    for (int64_t block = 0; block < kBlocksPerDraw; ++block) {
      const std::array<uint32_t, 4> words = random_block(key, step, first_block + block);
      for (uint32_t half = 0; half < 8; ++half) {
        lots[half * kBlocksPerDraw + block] = static_cast<int32_t>(words[half / 2] >> (half % 2 * 16) & 0xFFFFU);
      }
    }
    const float* in = op.in.data() + at;
    float* out = op.out.data() + at;
    for_each_vector({0, count}, [&](int64_t i, auto lanes) {
      const V lot = hn::ConvertTo(Floats(), lanes.load(lots + skipped + i));
      lanes.store(lanes.load(in + i) * hn::IfThenElseZero(lot >= lowest_kept, scale), out + i);
    });
  }
}

void update(const op::Update& op, Range range) {
  std::visit(
      [&](const auto& rule) {
        const Updater updater(op, rule);
        V check = splat(0);
        for_each_vector(range,
                        [&](int64_t i, auto lanes) { updater.apply(i, lanes, sum_at(op.shares, i, lanes), check); });
        updater.report(check);
      },
      op.rule);
}

void update_rows(const op::Update& op, Range range) {
  const int64_t width = op.shares[0].size(1);
  const Range table{op.rows.first, op.rows.first + op.value.count() / width};
  const auto* ids = op.rows.ids.data<int32_t>();
  std::visit(
      [&]<class Rule>(const Rule& rule) {
        const Updater updater(op, rule);
        V check = splat(0);
        for (int64_t row = range.begin; row < range.end; ++row) {
          if (const int64_t ahead = row + kRowsAhead; ahead < range.end && table.contains(ids[ahead])) {
            const int64_t start = (ids[ahead] - table.begin) * width;
            prefetch_row(updater.value + start, width);
            for (int slot = 0; slot < Rule::kSlots; ++slot) prefetch_row(updater.state[slot] + start, width);
          }
          if (!table.contains(ids[row])) continue;
          const float* gradient = op.shares[0].data() + row * width;
          const int64_t start = (ids[row] - table.begin) * width;
          for_each_vector({0, width}, [&](int64_t i, auto lanes) {
            updater.apply(start + i, lanes, lanes.load(gradient + i), check);
          });
        }
        updater.report(check);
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
HWY_EXPORT(update_rows);
HWY_EXPORT(add_row);
HWY_EXPORT(sum_squares);
HWY_EXPORT(multiply_numbers);
HWY_EXPORT(drop_out);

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

Kernel compile(const op::Update& op) {
  if (!op.rows.ids) return over_ranges(op, HWY_DYNAMIC_POINTER(update), op.value.count());
  return over_ranges(op, HWY_DYNAMIC_POINTER(update_rows), op.shares[0].size(0), op.shares[0].size(1));
}

Kernel compile(const op::AddRow& op) {
  return over_ranges(op, HWY_DYNAMIC_POINTER(add_row), op.in.size(0), op.in.size(1));
}

Kernel compile(const op::SumSquares& op) {
  return summing(op, HWY_DYNAMIC_POINTER(sum_squares), op.in.count(), 1, 1,
                 [op](const double* sum) { *op.out.data() = static_cast<float>(*sum); });
}

Kernel compile(const op::Multiply& op) {
  return over_ranges(op, HWY_DYNAMIC_POINTER(multiply_numbers), op.out.count());
}

Kernel compile(const op::Dropout& op) { return over_ranges(op, HWY_DYNAMIC_POINTER(drop_out), op.out.count()); }

}  // namespace weft::cpu
#endif
