// What kernels are written with.
#pragma once

#include <cmath>

#include "common/device/cuda/kernels.h"
#include "common/device/cuda/pieces.cuh"

namespace weft::cuda {

using V = float;
WEFT_FUNCTOR V splat(float value) { return value; }
WEFT_FUNCTOR V select(bool condition, V yes, V no) { return condition ? yes : no; }
WEFT_FUNCTOR V square_root(V x) { return sqrtf(x); }
WEFT_FUNCTOR V exponential(V x) { return expf(x); }
WEFT_FUNCTOR V hyperbolic_tangent(V x) { return tanhf(x); }
WEFT_FUNCTOR V log_of_one_plus(V x) { return log1pf(x); }

#include "common/device/functors.inc"

// Returns body(kind), with the kind as a compile-time constant. All threads take one branch, so that costs nothing.
template <Activation kLast = Activation::kSilu, class Body>
WEFT_FUNCTOR auto with_activation(Activation kind, Body body) {
  if constexpr (kLast != Activation::kNone) {
    if (kind != kLast) return with_activation<Activation{static_cast<uint8_t>(kLast) - 1}>(kind, body);
  }
  return body(std::integral_constant<Activation, kLast>());
}

template <Activation kLast = Activation::kTanh, int kWidth>
WEFT_FUNCTOR Pack<kWidth> activated(Activation kind, const Pack<kWidth>& values, ActivationConstants constants = {}) {
  return with_activation<kLast>(kind, [&](auto fixed) {
    return lanewise([&](float x) { return activate<decltype(fixed)::value>(x, constants); }, values);
  });
}

template <int kWidth>
WEFT_FUNCTOR Pack<kWidth> gated(Activation kind, const Pack<kWidth>& gradients, const Pack<kWidth>& ys,
                                ActivationConstants constants) {
  return with_activation(kind, [&](auto fixed) {
    return lanewise(
        [&](float gradient, float y) { return activation_gradient<decltype(fixed)::value>(gradient, y, constants); },
        gradients, ys);
  });
}

// A gradient, and its op::Prelude.
struct Gradient {
  Gradient(const Place& place, const op::Prelude& prelude)
      : in(place),
        y(prelude.y),
        rounded(prelude.rounded),
        addend(prelude.addend.data()),
        exact(prelude.exact.data()),
        kind(prelude.kind),
        constants(prelude.constants) {}

  // Once for each piece.
  template <class P>
  WEFT_FUNCTOR P::Values take(const P& piece) const {
    const auto more = piece.or_zeros(addend);
    auto values = piece.of(in);
    values = y ? gated(kind, values + more, piece.of(y), constants) : values + more;
    if (exact != nullptr) piece.put(exact, values);
    if (rounded) piece.put(rounded, values);
    return values;
  }

  Numbers in, y, rounded;
  const float* addend;
  float* exact;
  Activation kind;
  ActivationConstants constants;
};

// A list from the host. A short one is among the kernel's arguments, and a long one is first written to scratch memory.
template <class T>
class List {
 public:
  static constexpr int kShort = 4;

  WEFT_FUNCTOR int size() const { return size_; }
  WEFT_FUNCTOR T operator[](int i) const {
    if (size_ > kShort) return all_[i];
    // Indexing by a variable would move the arguments to slow memory.
    return i < 2 ? (i == 0 ? few_[0] : few_[1]) : (i == 2 ? few_[2] : few_[3]);
  }

  static List of(Launcher& launcher, const std::vector<T>& items) {
    constexpr int64_t kInOneLaunch = 64;
    List list;
    list.size_ = static_cast<int>(items.size());
    std::copy_n(items.begin(), std::min(list.size_, kShort), list.few_);
    if (list.size_ <= kShort) return list;
    T* all = launcher.take<T>(list.size_);
    for (int64_t first = 0; first < list.size_; first += kInOneLaunch) {
      std::array<T, kInOneLaunch> some{};
      const int64_t count = std::min(kInOneLaunch, list.size_ - first);
      std::copy_n(items.begin() + first, count, some.begin());
      for_each(launcher, count, [=] __device__(int64_t i) { all[first + i] = some[i]; });
    }
    list.all_ = all;
    return list;
  }

 private:
  T few_[kShort] = {};
  const T* all_ = nullptr;
  int size_ = 0;
};

template <class T = float>
List<const T*> addresses_of(Launcher& launcher, const std::vector<Tensor>& tensors) {
  std::vector<const T*> addresses;
  for (const Tensor& tensor : tensors) addresses.push_back(tensor.data<T>());
  return List<const T*>::of(launcher, addresses);
}

template <class T = float, class Term>
WEFT_FUNCTOR T sum_over(const Crew& crew, int64_t columns, Term term) {
  return crew.reduce(columns, T{0}, term, [](T a, T b) { return a + b; });
}

template <class Term>
WEFT_FUNCTOR float highest_of(const Crew& crew, int64_t columns, Term term) {
  return crew.reduce(columns, -INFINITY, term, [](float a, float b) { return fmaxf(a, b); });
}

// total[0] = the sum of term(i).
template <class Term>
void sum_all(Launcher& launcher, float* total, int64_t count, Term term) {
  sum_columns(
      launcher, count, 1,
      [=] __device__(auto piece) {
        typename decltype(piece)::Values values{};
        values[0] = term(piece.row);
        return two(values);
      },
      [=] __device__(int64_t, double sum, double) { *total = static_cast<float>(sum); });
}

// The ids of a RowIds.
struct RowNames {
  RowNames(const RowIds& rows, int64_t table_rows)
      : ids(rows.ids.data<int32_t>()), first(rows.first), count(table_rows) {}

  // The table's row, or -1.
  WEFT_FUNCTOR int64_t operator[](int64_t entry) const {
    const int64_t row = ids[entry] - first;
    return row >= 0 && row < count ? row : -1;
  }

  const int32_t* ids;
  int64_t first, count;
};

// A tensor of [batch, time, ...], or "none".
struct Sequences {
  explicit Sequences(const Tensor& tensor)
      : data(tensor.data()),
        sample_stride(tensor ? tensor.strides()[0] : 0),
        step_stride(tensor ? tensor.strides()[1] : 0) {}

  WEFT_FUNCTOR float* at(int64_t sample, int64_t step) const {
    return data != nullptr ? data + sample * sample_stride + step * step_stride : nullptr;
  }
  // For a mask.
  WEFT_FUNCTOR bool hides(int64_t sample, int64_t step) const { return data != nullptr && *at(sample, step) == 0; }

  float* data;
  int64_t sample_stride, step_stride;
};

}  // namespace weft::cuda
