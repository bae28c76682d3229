// The vector type of one Highway target, and the shared functors compiled for it. Included once for each target.
#if defined(WEFT_CPU_VECTORS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef WEFT_CPU_VECTORS_INL_H
#undef WEFT_CPU_VECTORS_INL_H
#else
#define WEFT_CPU_VECTORS_INL_H
#endif

#include <hwy/highway.h>

#include <hwy/contrib/math/math-inl.h>

#include <array>
#include <atomic>
#include <cmath>
#include <type_traits>

#include "common/device/operation.h"

HWY_BEFORE_NAMESPACE();
namespace weft::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;
using Integers = hn::RebindToSigned<Floats>;
using V = hn::Vec<Floats>;
constexpr int64_t kLanes = hn::MaxLanes(Floats());

HWY_INLINE V splat(float value) { return hn::Set(Floats(), value); }
HWY_INLINE V select(hn::Mask<Floats> condition, V yes, V no) { return hn::IfThenElse(condition, yes, no); }
HWY_INLINE V square_root(V x) { return hn::Sqrt(x); }
// Highway's Exp and Tanh turn NaN into a number, which would hide a run that has diverged.
HWY_INLINE V exponential(V x) { return select(hn::IsNaN(x), x, hn::Exp(Floats(), x)); }
HWY_INLINE V hyperbolic_tangent(V x) { return select(hn::IsNaN(x), x, hn::Tanh(Floats(), x)); }

HWY_INLINE V log_of_one_plus(V x) { return hn::Log1p(Floats(), x); }
HWY_INLINE float sum_of(V x) { return hn::ReduceSum(Floats(), x); }

// To the nearest bfloat16, and of two to the even one.
HWY_INLINE V rounded(V x) {
  const hn::RebindToUnsigned<Floats> words;
  const auto bits = hn::BitCast(words, x);
  const auto raised = bits + hn::Set(words, 0x7FFF) + (hn::ShiftRight<16>(bits) & hn::Set(words, 1));
  return select(hn::IsNaN(x), x, hn::BitCast(Floats(), raised & hn::Set(words, 0xFFFF0000)));
}

#define WEFT_FUNCTOR HWY_INLINE
#include "common/device/functors.inc"
#undef WEFT_FUNCTOR

// Loads and stores of a whole vector, and of the short one that ends a row. Missing lanes load as zero.
struct WholeVector {
  template <class T>
  HWY_INLINE auto load(const T* from) const {
    return hn::LoadU(hn::Rebind<T, Floats>(), from);
  }
  template <class Vector, class T>
  HWY_INLINE void store(Vector value, T* to) const {
    hn::StoreU(value, hn::Rebind<T, Floats>(), to);
  }
  HWY_INLINE auto mask() const { return hn::FirstN(Floats(), kLanes); }
};

struct ShortVector {
  size_t count;

  template <class T>
  HWY_INLINE auto load(const T* from) const {
    return hn::LoadN(hn::Rebind<T, Floats>(), from, count);
  }
  template <class Vector, class T>
  HWY_INLINE void store(Vector value, T* to) const {
    hn::StoreN(value, hn::Rebind<T, Floats>(), to, count);
  }
  HWY_INLINE auto mask() const { return hn::FirstN(Floats(), count); }
};

// Calls body(position, lanes) for each vector of the range; `lanes` is a WholeVector or a ShortVector.
template <class Body>
HWY_INLINE void for_each_vector(Range range, const Body& body) {
  int64_t position = range.begin;
  for (; position + kLanes <= range.end; position += kLanes) body(position, WholeVector{});
  if (position < range.end) body(position, ShortVector{static_cast<size_t>(range.end - position)});
}

// The sum over the range of term(position, lanes), which must be zero in missing lanes.
template <class Term>
HWY_INLINE float sum_over(Range range, const Term& term) {
  // Several sums, because each addition waits for the one before.
  V sums[4] = {splat(0), splat(0), splat(0), splat(0)};
  for (; range.size() >= 4 * kLanes; range.begin += 4 * kLanes) {
    for (int i = 0; i < 4; ++i) sums[i] += term(range.begin + i * kLanes, WholeVector{});
  }
  for_each_vector(range, [&](int64_t i, auto lanes) { sums[0] += term(i, lanes); });
  return sum_of((sums[0] + sums[1]) + (sums[2] + sums[3]));
}

HWY_INLINE float highest_of(const float* values, int64_t count) {
  const V lowest = splat(-INFINITY);
  V highest = lowest;
  for_each_vector({0, count}, [&](int64_t i, auto lanes) {
    highest = hn::Max(highest, select(lanes.mask(), lanes.load(values + i), lowest));
  });
  return hn::ReduceMax(Floats(), highest);
}

// The sum of exp(value - shift). Unless `powers` is null, it gets the terms.
HWY_INLINE float sum_of_powers(const float* values, int64_t count, float shift, float* powers) {
  V sums = splat(0);
  for_each_vector({0, count}, [&](int64_t i, auto lanes) {
    const V power = hn::IfThenElseZero(lanes.mask(), exponential(lanes.load(values + i) - splat(shift)));
    if (powers != nullptr) lanes.store(power, powers + i);
    sums += power;
  });
  return sum_of(sums);
}

// Calls body with `kind`, which is at most kLast, as a compile-time constant.
template <Activation kLast = Activation::kTanh, class Body>
HWY_INLINE void with_activation(Activation kind, const Body& body) {
  if (kind == kLast) return body(std::integral_constant<Activation, kLast>());
  if constexpr (kLast != Activation::kNone) with_activation<Activation{static_cast<uint8_t>(kLast) - 1}>(kind, body);
}

// An op::Update's rule and addresses, held by value so that the compiler can keep them in registers.
template <class Rule>
struct Updater {
  Updater(const op::Update& update, const Rule& update_rule)
      : rule(update_rule), settings(update.settings), value(update.value.data()) {
    auto& shared = *update.scalars.data<UpdateScalars>();
    scalars = {shared.learning_rate, shared.mean_correction, shared.root_correction};
    fault = &shared.fault;
    if (update.squared_norm) clipping = clipping_factor(settings, *update.squared_norm.data());
    for (int slot = 0; slot < Rule::kSlots; ++slot) state[slot] = update.state[slot].data();
  }

  // `check` turns NaN if a result is not finite.
  template <class Lanes>
  HWY_INLINE void apply(int64_t position, Lanes lanes, V gradient, V& check) const {
    V slots[kMaxUpdateSlots];
    for (int slot = 0; slot < Rule::kSlots; ++slot) slots[slot] = lanes.load(state[slot] + position);
    V results = updated(rule, settings, scalars, clipping, lanes.load(value + position), gradient, slots);
    lanes.store(results, value + position);
    for (int slot = 0; slot < Rule::kSlots; ++slot) {
      lanes.store(slots[slot], state[slot] + position);
      results += slots[slot];
    }
    check += results * splat(0);
  }

  HWY_INLINE void report(V check) const {
    if (!hn::AllFalse(Floats(), hn::IsNaN(check))) std::atomic_ref(*fault).store(1, std::memory_order_relaxed);
  }

  Rule rule;
  UpdateSettings settings;
  UpdateScalars scalars{};
  float clipping = 1;
  float* value;
  float* fault;
  std::array<float*, kMaxUpdateSlots> state{};
};

}  // namespace weft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
