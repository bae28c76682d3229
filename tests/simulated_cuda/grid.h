// Stands in for the module's grid.cuh, sort.cuh and fused_attention.cuh.
#pragma once

#define WEFT_CUDA_GRID
#define WEFT_CUDA_SORT
#define WEFT_CUDA_FUSED_ATTENTION

#include <numeric>

#include "common/device/cuda/launcher.h"
#include "tests/simulated_cuda/card.h"

namespace weft::cuda {

constexpr int kWarp = 32;
constexpr int kBlock = 256;

// Of one thread.
struct Crew {
  bool leads() const { return true; }

  void each(int64_t columns, auto body) const {
    for (int64_t column = columns; column-- > 0;) body(column);
  }

  void transform(int64_t columns, auto compute, auto store) const {
    each(columns, [&](int64_t column) { store(column, compute(column)); });
  }

  template <class T>
  T reduce(int64_t columns, T result, auto term, auto combine) const {
    each(columns, [&](int64_t column) { result = combine(result, static_cast<T>(term(column))); });
    return result;
  }

  const float* sum_many(int64_t columns, auto add) const {
    each(columns, [&](int64_t column) { add(column, sums); });
    return sums;
  }

  mutable float sums[kWarp] = {};
};

template <class Body>
void for_each(const Launcher& launcher, int64_t count, Body body) {
  static_assert(std::is_trivially_copyable_v<Body> && sizeof(Body) <= 4096, "a kernel's arguments are copied as bytes");
  if (!launcher.rehearses) simulated::enqueue(launcher.stream, [=] { Crew().each(count, body); });
}

void for_each_row(const Launcher& launcher, int64_t rows, int64_t /*columns*/, auto body) {
  for_each(launcher, rows, [body](int64_t row) { body(Crew(), row); });
}

// By halves, which is about as exact as a block's tree.
template <class Term>
auto sum_down(Range rows, int64_t column, const Term& term) -> decltype(term(column, column)) {
  if (rows.size() == 1) return term(rows.begin, column);
  const int64_t middle = std::midpoint(rows.begin, rows.end);
  return sum_down({rows.begin, middle}, column, term) + sum_down({middle, rows.end}, column, term);
}

void for_each_column(const Launcher& launcher, int64_t rows, int64_t columns, int64_t parts, int64_t /*across*/,
                     auto term, auto finish) {
  for_each(launcher, parts * columns, [=](int64_t i) {
    const int64_t part = i / columns;
    finish(part, i % columns, sum_down({rows * part / parts, rows * (part + 1) / parts}, i % columns, term));
  });
}

// These need tensor cores.
inline bool launch_fused(Launcher& /*launcher*/, const op::Attend& /*op*/) { return false; }
inline bool launch_fused(Launcher& /*launcher*/, const op::AttendGradient& /*op*/) { return false; }

inline void sort_pairs(Launcher& launcher, const uint32_t* keys, uint32_t* sorted_keys, const int32_t* values,
                       int32_t* sorted_values, int count, int bits) {
  for_each(launcher, 1, [=](int64_t) {
    std::vector<int> order(count);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, {}, [&](int i) { return keys[i] & ((uint64_t{1} << bits) - 1); });
    for (int i = 0; i < count; ++i)
      std::tie(sorted_keys[i], sorted_values[i]) = std::pair(keys[order[i]], values[order[i]]);
  });
}

}  // namespace weft::cuda
