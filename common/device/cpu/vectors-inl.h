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

// Calls body with `kind` as a compile-time constant.
template <class Body>
HWY_INLINE void with_activation(Activation kind, const Body& body) {
  switch (kind) {
    case Activation::kNone:
      return body(std::integral_constant<Activation, Activation::kNone>());
    case Activation::kRelu:
      return body(std::integral_constant<Activation, Activation::kRelu>());
    case Activation::kSigmoid:
      return body(std::integral_constant<Activation, Activation::kSigmoid>());
    case Activation::kTanh:
      return body(std::integral_constant<Activation, Activation::kTanh>());
  }
}

// An op::Update's rule and addresses, held by value so that the compiler can keep them in registers.
template <class Rule>
struct Updater {
  Updater(const op::Update& update, const Rule& update_rule)
      : rule(update_rule), scalars(*update.scalars.data<UpdateScalars>()), value(update.value.data()) {
    for (int slot = 0; slot < Rule::kSlots; ++slot) state[slot] = update.state[slot].data();
  }

  template <class Lanes>
  HWY_INLINE void apply(int64_t position, Lanes lanes, V gradient) const {
    V slots[kMaxUpdateSlots];
    for (int slot = 0; slot < Rule::kSlots; ++slot) slots[slot] = lanes.load(state[slot] + position);
    lanes.store(updated(rule, scalars, lanes.load(value + position), gradient, slots), value + position);
    for (int slot = 0; slot < Rule::kSlots; ++slot) lanes.store(slots[slot], state[slot] + position);
  }

  Rule rule;
  UpdateScalars scalars;
  float* value;
  std::array<float*, kMaxUpdateSlots> state{};
};

}  // namespace weft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
