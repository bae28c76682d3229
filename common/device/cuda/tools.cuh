// What kernels are written with.
#pragma once

#include <cuda_bf16.h>

#include <cmath>

#include "common/device/cuda/grid.cuh"
#include "common/device/cuda/kernels.h"

#define WEFT_FUNCTOR __device__ inline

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
WEFT_FUNCTOR float with_activation(Activation kind, Body body) {
  if constexpr (kLast != Activation::kNone) {
    if (kind != kLast) return with_activation<Activation{static_cast<uint8_t>(kLast) - 1}>(kind, body);
  }
  return body(std::integral_constant<Activation, kLast>());
}

template <Activation kLast = Activation::kTanh>
WEFT_FUNCTOR float activated(Activation kind, float x, ActivationConstants constants = {}) {
  return with_activation<kLast>(kind, [&](auto fixed) { return activate<decltype(fixed)::value>(x, constants); });
}

// Numbers that may be kept as bfloat16.
class Numbers {
 public:
  explicit Numbers(const Place& place) : address_(place.address), narrow_(place.type == DataType::kBFloat16) {}

  WEFT_FUNCTOR float operator[](int64_t i) const {
    return narrow_ ? __bfloat162float(static_cast<const __nv_bfloat16*>(address_)[i])
                   : static_cast<const float*>(address_)[i];
  }
  WEFT_FUNCTOR void store(int64_t i, float value) const {
    if (narrow_) {
      static_cast<__nv_bfloat16*>(address_)[i] = __float2bfloat16_rn(value);
    } else {
      static_cast<float*>(address_)[i] = value;
    }
  }

 private:
  void* address_;
  bool narrow_;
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
    constexpr int64_t kAtOnce = 64;
    List list;
    list.size_ = static_cast<int>(items.size());
    std::copy_n(items.begin(), std::min(list.size_, kShort), list.few_);
    if (list.size_ <= kShort) return list;
    T* all = launcher.take<T>(list.size_);
    for (int64_t first = 0; first < list.size_; first += kAtOnce) {
      std::array<T, kAtOnce> some{};
      const int64_t count = std::min(kAtOnce, list.size_ - first);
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

// Two sums that are taken in one pass.
struct Pair {
  float first, second;
};

// Sums term(row, column), a Pair, over the rows, and calls finish(column, first, second). Threads first sum a few rows
// each, side by side in memory, and their sums are then added in double precision. The order is fixed by the sizes.
template <class Term, class Finish>
void sum_columns(Launcher& launcher, int64_t rows, int64_t columns, Term term, Finish finish) {
  constexpr int64_t kThreads = int64_t{1} << 18;
  constexpr int64_t kFewestRows = 16;
  const int64_t parts = std::min(ceil_div(rows, kFewestRows), ceil_div(kThreads, columns));
  Pair* sums = launcher.take<Pair>(parts * columns);
  for_each(launcher, parts * columns, [=] __device__(int64_t i) {
    Pair sum{};
    for (int64_t row = i / columns; row < rows; row += parts) {
      const Pair terms = term(row, i % columns);
      sum = {sum.first + terms.first, sum.second + terms.second};
    }
    sums[i] = sum;
  });
  for_each_row(launcher, columns, parts, [=] __device__(const Crew& crew, int64_t column) {
    const auto first = sum_over<double>(crew, parts, [&](int64_t part) { return sums[part * columns + column].first; });
    const auto second =
        sum_over<double>(crew, parts, [&](int64_t part) { return sums[part * columns + column].second; });
    if (crew.leads()) finish(column, first, second);
  });
}

// total[0] = the sum of term(i).
template <class Term>
void sum_all(Launcher& launcher, float* total, int64_t count, Term term) {
  sum_columns(
      launcher, count, 1, [=] __device__(int64_t i, int64_t) { return Pair{term(i), 0}; },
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
