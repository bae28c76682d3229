#pragma once

#include <omp.h>

#include "common/device/device.h"

namespace weft::cpu {

// Part `index` of `count` items divided into `parts`, with boundaries on multiples of `unit`.
constexpr Range even_part(int64_t count, int64_t parts, int64_t index, int64_t unit = 1) {
  const int64_t units = ceil_div(count, unit);
  return {std::min(count, units * index / parts * unit), std::min(count, units * (index + 1) / parts * unit)};
}

// How many threads pay for their waking on work of about this many element visits.
inline int threads_for(int64_t elements) {
  constexpr int64_t kElementsPerThread = 16384;
  return static_cast<int>(std::clamp<int64_t>(elements / kElementsPerThread, 1, omp_get_max_threads()));
}

// Calls body(0) ... body(tasks - 1), each on its own thread where the team is large enough.
template <class Body>
void run_tasks(int tasks, const Body& body) {
  if (tasks == 1) {
    body(0);
    return;
  }
  // Always the whole team: libgomp ends and restarts threads whenever a team's size changes.
#pragma omp parallel for schedule(static, 1)
  for (int task = 0; task < tasks; ++task) body(task);
}

// Calls body(range) on parts of [0, count), where an item visits about `item_elements` elements.
template <class Body>
void parallel_for(int64_t count, int64_t item_elements, const Body& body) {
  // Parts begin on a cache line where the items are single numbers.
  const int64_t unit = ceil_div(16, item_elements);
  const int tasks = threads_for(count * item_elements);
  run_tasks(tasks, [&](int task) { body(even_part(count, tasks, task, unit)); });
}

// A kernel that is one parallel_for over body(op, range).
template <class Op>
Kernel over_ranges(const Op& op, void (*body)(const Op&, Range), int64_t count, int64_t item_elements = 1) {
  return {[=](std::byte*) { parallel_for(count, item_elements, [&](Range range) { body(op, range); }); }};
}

// A kernel in which each task sums its part of the items into `width` numbers of its own, by body(op, range, sums).
// finish(sums) then gets their totals, taken in order.
template <class Op, class Finish>
Kernel summing(const Op& op, void (*body)(const Op&, Range, double*), int64_t count, int64_t item_elements,
               int64_t width, const Finish& finish) {
  const int tasks = threads_for(count * item_elements);
  // A cache line apart.
  const int64_t stride = round_up(width, 8);
  const auto launch = [=](std::byte* scratch) {
    auto* sums = reinterpret_cast<double*>(scratch);
    run_tasks(tasks, [&](int task) {
      std::fill_n(sums + task * stride, width, 0);
      body(op, even_part(count, tasks, task), sums + task * stride);
    });
    for (int task = 1; task < tasks; ++task)
      std::transform(sums, sums + width, sums + task * stride, sums, std::plus());
    finish(static_cast<const double*>(sums));
  };
  return {launch, tasks * stride * sizeof(double)};
}

// A kernel in which each task calls body(op, its part of the items, `floats` of scratch memory of its own).
template <class Op>
Kernel with_scratch(const Op& op, void (*body)(const Op&, Range, float*), int64_t count, int64_t item_elements,
                    int64_t floats) {
  const int tasks = static_cast<int>(std::min<int64_t>(count, threads_for(count * item_elements)));
  const int64_t stride = round_up(floats, 16);
  const auto launch = [=](std::byte* scratch) {
    run_tasks(tasks, [&](int task) {
      body(op, even_part(count, tasks, task), reinterpret_cast<float*>(scratch) + task * stride);
    });
  };
  return {launch, tasks * stride * sizeof(float)};
}

}  // namespace weft::cpu
