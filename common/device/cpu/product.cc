#include "common/device/cpu/product.h"

#include <hwy/per_target.h>
#include <hwy/targets.h>
#include <unistd.h>

#include <limits>

#include "common/device/cpu/parallel.h"

namespace weft::cpu {
namespace {

Blocking choose_blocking(const ProductShape& shape, int64_t columns) {
  const int64_t depth = shape.depth;
  // The rest of the L2 cache is for what streams past the block. A smaller one reads the left factor too often.
  constexpr int64_t kLeastBlockBytes = int64_t{256} << 10;
  const int64_t budget = std::max(level2_cache_bytes() / 4, kLeastBlockBytes) / (shape.rounds ? 2 : 4);
  columns = round_up(columns, kWidestPanel);
  // Shallower blocks would revisit the result too often.
  const int64_t deepest = shape.single_pass ? depth : std::clamp<int64_t>(budget / columns, 256, kMaxBlockDepth);
  const int64_t block_depth = std::min(depth, round_up(ceil_div(depth, ceil_div(depth, deepest)), kWidestVector));
  const int64_t widest = std::max(kWidestPanel, budget / block_depth / kWidestPanel * kWidestPanel);
  return {block_depth, round_up(ceil_div(columns, ceil_div(columns, widest)), kWidestPanel)};
}

// The slowest thread's time, in rough cycles.
double cost(const ProductShape& shape, const ProductSchedule& schedule) {
  const auto lanes = static_cast<double>(vector_lanes());
  const double copy = 0.12 * kWidestVector / lanes;
  const double transpose = 0.3 * kWidestVector / lanes;
  const auto rows = static_cast<double>(schedule.rows_of(schedule.tasks() - 1).size());
  const int64_t width = round_up(ceil_div(schedule.columns, schedule.column_parts), kWidestVector);
  const auto columns = static_cast<double>(width);
  const auto depth = static_cast<double>(shape.depth);
  const bool a_transposed = schedule.swapped ? !shape.b_transposed : shape.a_transposed;
  const bool b_transposed = schedule.swapped ? !shape.a_transposed : shape.b_transposed;
  // A tile one vector wide waits for its loads.
  const double arithmetic = rows * std::max(columns, 1.5 * lanes) * depth / (2 * lanes) / (shape.rounds ? 2 : 1);
  const auto a_passes = static_cast<double>(ceil_div(width, schedule.blocking.columns));
  // Threads that take the same rows of a weight in every product keep them in their own caches.
  const double sharing = schedule.column_parts > 1 && (schedule.swapped || shape.single_pass) ? 1.1 : 1;
  return arithmetic * sharing + (a_transposed ? rows * depth * a_passes * transpose : 0) +
         columns * depth * (b_transposed ? transpose : copy) + (schedule.swapped ? rows * columns * transpose : 0);
}

}  // namespace

int64_t level2_cache_bytes() { return std::max<int64_t>(sysconf(_SC_LEVEL2_CACHE_SIZE), int64_t{512} << 10); }

int64_t vector_lanes() { return static_cast<int64_t>(hwy::VectorBytes() / sizeof(float)); }

bool multiplies_pairs() { return (hwy::SupportedTargets() & HWY_AVX3_ZEN4) != 0; }

Range ProductSchedule::rows_of(int task) const { return even_part(rows, row_parts, task / column_parts); }

Range ProductSchedule::columns_of(int task) const {
  return even_part(columns, column_parts, task % column_parts, kWidestVector);
}

ProductSchedule schedule_product(const ProductShape& shape) {
  const int threads = threads_for(shape.rows * shape.columns * (1 + shape.depth / kWidestVector));
  ProductSchedule best{};
  double best_cost = std::numeric_limits<double>::infinity();
  for (const bool swapped : {false, true}) {
    if (swapped && shape.single_pass) continue;
    const int64_t rows = swapped ? shape.columns : shape.rows;
    const int64_t columns = swapped ? shape.rows : shape.columns;
    for (int row_parts = 1; row_parts <= std::min<int64_t>(threads, rows); ++row_parts) {
      const auto column_parts =
          static_cast<int>(std::min<int64_t>(threads / row_parts, ceil_div(columns, kWidestVector)));
      const Blocking blocking = choose_blocking(shape, ceil_div(columns, column_parts));
      const ProductSchedule candidate{swapped, rows, columns, row_parts, column_parts, blocking, shape.rounds};
      if (const double candidate_cost = cost(shape, candidate); candidate_cost < best_cost) {
        best = candidate;
        best_cost = candidate_cost;
      }
    }
  }
  return best;
}

}  // namespace weft::cpu
