// The inner kernel of every matrix product here. Included once for each Highway target.
// A *tile* is the part of a result that fits in registers: kTileRows rows of one *panel* of columns.
// A *pair* is two neighbours along the depth, rounded to bfloat16, in the room of one float. Processors that can
// multiply pairs do twice the work in a step.
#if defined(WEFT_CPU_TILE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef WEFT_CPU_TILE_INL_H
#undef WEFT_CPU_TILE_INL_H
#else
#define WEFT_CPU_TILE_INL_H
#endif

#include <span>
#include <utility>

#include "common/device/cpu/product.h"
#include "common/device/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace weft::cpu::HWY_NAMESPACE {

constexpr int64_t kPanelVectors = kLanes == 16 ? 4 : 2;
constexpr int64_t kPanel = kPanelVectors * kLanes;

// How to step through c = a b, or c += a b. The rows of b and c are padded to whole vectors.
struct Strides {
  int64_t a_row, a_depth, b_row, c_row;
  bool accumulate = false;
};

using Halves = hn::Repartition<hwy::bfloat16_t, Floats>;

// Writes whole vectors.
HWY_INLINE void pair_neighbours(const float* from, int64_t count, float* pairs) {
  const auto store = [&](int64_t i, V low, V high) {
    hn::StoreU(hn::BitCast(Floats(), hn::OrderedDemote2To(Halves(), low, high)), Floats(), pairs + i / 2);
  };
  int64_t i = 0;
  for (; i + 2 * kLanes <= count; i += 2 * kLanes)
    store(i, hn::LoadU(Floats(), from + i), hn::LoadU(Floats(), from + i + kLanes));
  if (i < count)
    store(i, hn::LoadN(Floats(), from + i, count - i),
          hn::LoadN(Floats(), from + i + kLanes, std::max<int64_t>(count - i - kLanes, 0)));
}

// Pairs each number of a row with the one `below` it, or with zero if that is 0. Writes whole vectors.
HWY_INLINE void pair_rows(const float* row, int64_t below, int64_t count, float* pairs) {
  for_each_vector({0, count}, [&](int64_t i, auto lanes) {
    const V upper = lanes.load(row + i);
    const V lower = below != 0 ? lanes.load(row + below + i) : splat(0);
    const auto halves = hn::OrderedDemote2To(Halves(), hn::InterleaveWholeLower(Floats(), upper, lower),
                                             hn::InterleaveWholeUpper(Floats(), upper, lower));
    hn::StoreU(hn::BitCast(Floats(), halves), Floats(), pairs + i);
  });
}

template <bool kPairs>
HWY_INLINE V multiply_add(V left, V right, V sum) {
  if constexpr (!kPairs) return hn::MulAdd(left, right, sum);
  V odd = splat(0);
  sum = hn::ReorderWidenMulAccumulate(Floats(), hn::BitCast(Halves(), left), hn::BitCast(Halves(), right), sum, odd);
  return hn::RearrangeToOddPlusEven(sum, odd);
}

// One panel's width from `offset` on, at each of the places.
struct Prefetches {
  std::span<const float* const> places;
  int64_t offset = 0;
};

HWY_INLINE void prefetch_stretch(const float* stretch) {
  for (int64_t i = 0; i < kPanel; i += 16) __builtin_prefetch(stretch + i, 0, 3);
}

template <bool kPairs, int kRows, int kVectors>
HWY_NOINLINE void multiply_sized_tile(const float* a, const float* b, float* c, int64_t depth, const Strides& strides,
                                      const Prefetches& prefetches) {
  const Strides by = strides;
  V sums[kRows][kVectors];
#pragma GCC unroll 24
  for (int i = 0; i < kRows * kVectors; ++i) sums[i / kVectors][i % kVectors] = splat(0);
  const auto step = [&]() __attribute__((always_inline)) {
    V right[kVectors];
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) right[v] = hn::LoadU(Floats(), b + v * kLanes);
#pragma GCC unroll 6
    for (int row = 0; row < kRows; ++row) {
      const V left = splat(a[row * by.a_row]);
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) sums[row][v] = multiply_add<kPairs>(left, right[v], sums[row][v]);
    }
    a += by.a_depth;
    b += by.b_row;
  };
  const auto [places, offset] = prefetches;
  auto next = places.begin();
  // Spread out: a burst of prefetches would fill the miss queue and stall the arithmetic.
  for (; depth >= 4 && next != places.end(); depth -= 4) {
    prefetch_stretch(*next++ + offset);
#pragma GCC unroll 1  // unrolled, it spills its sums
    for (int i = 0; i < 4; ++i) step();
  }
  for (; next != places.end(); ++next) prefetch_stretch(*next + offset);
  for (; depth > 0; --depth) step();
#pragma GCC unroll 24
  for (int i = 0; i < kRows * kVectors; ++i) {
    float* to = c + i / kVectors * by.c_row + i % kVectors * kLanes;
    const V sum = sums[i / kVectors][i % kVectors];
    hn::StoreU(by.accumulate ? sum + hn::LoadU(Floats(), to) : sum, Floats(), to);
  }
}

template <bool kPairs, size_t... kIndex>
constexpr auto tile_kernels(std::index_sequence<kIndex...> /*unused*/) {
  return std::array{&multiply_sized_tile<kPairs, kIndex / kPanelVectors + 1, kIndex % kPanelVectors + 1>...};
}

// The kernel for a tile of this size, or less than a vector narrower.
template <bool kPairs>
HWY_INLINE auto tile_kernel(int64_t rows, int64_t columns) {
  static constexpr auto kKernels = tile_kernels<kPairs>(std::make_index_sequence<kTileRows * kPanelVectors>());
  return kKernels[(rows - 1) * kPanelVectors + ceil_div(columns, kLanes) - 1];
}

// A whole product whose factors are in cache already.
template <bool kPairs = false>
void multiply_in_cache(const float* a, const float* b, float* c, int64_t rows, int64_t columns, int64_t depth,
                       const Strides& strides) {
  for (int64_t column = 0; column < columns; column += kPanel) {
    for (int64_t row = 0, height = 0; row < rows; row += height) {
      // Two tiles of middling height are faster than a full one and a sliver.
      height =
          rows - row < 2 * kTileRows && rows - row > kTileRows ? (rows - row) / 2 : std::min(kTileRows, rows - row);
      tile_kernel<kPairs>(height, std::min(kPanel, columns - column))(
          a + row * strides.a_row, b + column, c + row * strides.c_row + column, depth, strides, {});
    }
  }
}

}  // namespace weft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
