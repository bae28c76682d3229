// One thread's matrix product. Included once for each Highway target.
//
// The left factor is read where it lies, a number at a time. The right factor is packed, a *block* of panels at a time,
// to stay in the L2 cache. Training multiplies a small batch by large weights, so the weights take the left side or
// the epilogue, where they need no packing, and each tile prefetches them while its arithmetic runs.
//
// A *strip* is the tiles that lie side by side in kWidestPanel columns. Prefetches are listed and the epilogue is
// called once for each, since a tile of narrow vectors is too little work to pay for that.
#if defined(WEFT_CPU_PRODUCT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef WEFT_CPU_PRODUCT_INL_H
#undef WEFT_CPU_PRODUCT_INL_H
#else
#define WEFT_CPU_PRODUCT_INL_H
#endif

#include "common/device/cpu/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace weft::cpu::HWY_NAMESPACE {

// to[j, i] = from[i, j], for at most kLanes by kLanes. Whole vectors are stored if `pad` is set.
HWY_INLINE void transpose_square(const float* from, int64_t from_stride, int64_t rows, int64_t columns, float* to,
                                 int64_t to_stride, bool pad) {
  V lines[kLanes];
#pragma GCC unroll 16
  for (int64_t i = 0; i < kLanes; ++i) {
    lines[i] = i < rows ? hn::LoadN(Floats(), from + i * from_stride, columns) : splat(0);
  }
#pragma GCC unroll 4
  for (int64_t round = 1; round < kLanes; round *= 2) {
    V mixed[kLanes];
#pragma GCC unroll 8
    for (int64_t i = 0; i < kLanes / 2; ++i) {
      mixed[2 * i] = hn::InterleaveWholeLower(Floats(), lines[i], lines[i + kLanes / 2]);
      mixed[2 * i + 1] = hn::InterleaveWholeUpper(Floats(), lines[i], lines[i + kLanes / 2]);
    }
#pragma GCC unroll 16
    for (int64_t i = 0; i < kLanes; ++i) lines[i] = mixed[i];
  }
#pragma GCC unroll 16
  for (int64_t j = 0; j < kLanes; ++j) {
    if (j < columns) hn::StoreN(lines[j], Floats(), to + j * to_stride, pad ? kLanes : rows);
  }
}

inline void transpose(const float* from, int64_t from_stride, int64_t rows, int64_t columns, float* to,
                      int64_t to_stride, bool pad) {
  for (int64_t i = 0; i < rows; i += kLanes) {
    for (int64_t j = 0; j < columns; j += kLanes) {
      const float* source = from + i * from_stride + j;
      float* target = to + j * to_stride + i;
      if (i + kLanes <= rows && j + kLanes <= columns) {
        transpose_square(source, from_stride, kLanes, kLanes, target, to_stride, true);
      } else {
        transpose_square(source, from_stride, std::min(kLanes, rows - i), std::min(kLanes, columns - j), target,
                         to_stride, pad);
      }
    }
  }
}

// Places of a strip's width.
class PrefetchList {
 public:
  HWY_INLINE void add(const float* stretch) {
    if (count_ < kCapacity) stretches_[count_++] = stretch;
  }
  HWY_INLINE Prefetches from(int64_t offset) const { return {{stretches_, count_}, offset}; }

 private:
  static constexpr size_t kCapacity = 160;
  const float* stretches_[kCapacity];
  size_t count_ = 0;
};

constexpr int64_t kDepthAhead = 8;

// Calls body(row, first column, width) for the panels of every `step`th row of a block of a factor that is not
// transposed. It goes row by row and fetches ahead, since the factor may be a weight that streams from memory.
template <class Body>
HWY_INLINE void for_each_stretch_of(const MatrixView& b, Range depth, Range columns, int64_t step, const Body& body) {
  for (int64_t k = depth.begin; k < depth.end; k += step) {
    for (int64_t column = columns.begin; column < columns.end; column += kPanel) {
      for (int64_t ahead = k + kDepthAhead; ahead < std::min(depth.end, k + kDepthAhead + step); ++ahead)
        prefetch_stretch(b.at(ahead, column));
      body(k, column, std::min(kPanel, columns.end - column));
    }
  }
}

// Packs one block of the right factor as [panel][depth][kPanel].
inline void pack_block(const MatrixView& b, Range depth, Range columns, float* packed) {
  const auto panel = [&](int64_t column) { return packed + (column - columns.begin) * depth.size(); };
  if (!b.transposed) {
    return for_each_stretch_of(b, depth, columns, 1, [&](int64_t k, int64_t column, int64_t width) {
      const float* from = b.at(k, column);
      float* to = panel(column) + (k - depth.begin) * kPanel;
      for_each_vector({0, width}, [&](int64_t i, auto lanes) { hn::Store(lanes.load(from + i), Floats(), to + i); });
    });
  }
  for (int64_t column = columns.begin; column < columns.end; column += kPanel)
    transpose(b.at(depth.begin, column), b.stride, std::min(kPanel, columns.end - column), depth.size(), panel(column),
              kPanel, true);
}

// The same as [panel][pair][kPanel].
inline void pack_pairs(const MatrixView& b, Range depth, Range columns, float* packed) {
  const int64_t pairs = ceil_div(depth.size(), 2);
  const auto place = [&](int64_t pair, int64_t column) {
    return packed + (column - columns.begin) / kPanel * kPanel * pairs + pair * kPanel +
           (column - columns.begin) % kPanel;
  };
  if (!b.transposed) {
    return for_each_stretch_of(b, depth, columns, 2, [&](int64_t k, int64_t column, int64_t width) {
      pair_rows(b.at(k, column), k + 1 < depth.end ? b.stride : 0, width, place((k - depth.begin) / 2, column));
    });
  }
  HWY_ALIGN float square[kLanes * kLanes];
  for (int64_t column = columns.begin; column < columns.end; column += kLanes) {
    const int64_t width = std::min(kLanes, columns.end - column);
    for (int64_t k = depth.begin; k < depth.end; k += 2 * kLanes) {
      const int64_t count = std::min(2 * kLanes, depth.end - k);
      for (int64_t i = 0; i < width; ++i) pair_neighbours(b.at(k, column + i), count, square + i * kLanes);
      transpose(square, kLanes, width, ceil_div(count, 2), place((k - depth.begin) / 2, column), kPanel, true);
    }
  }
}

// Makes the rows of one tile of the left factor ready, in a band if they cannot be read where they lie.
template <bool kPairs>
struct LeftRows {
  HWY_INLINE Strides strides() const {
    if (a.transposed) return {1, kPairs ? kBandRows : kTileRows, kPanel, kWidestPanel};
    return {kPairs ? band_stride : a.stride, 1, kPanel, kWidestPanel};
  }

  HWY_INLINE const float* of(Range tile) const {
    const float* start = a.at(tile.begin, depth.begin);
    if (!a.transposed) {
      for (int64_t i = 0; kPairs && i < tile.size(); ++i)
        pair_neighbours(start + i * a.stride, depth.size(), band + i * band_stride);
      return kPairs ? band : start;
    }
    const int64_t in_band = (tile.begin - rows.begin) % kBandRows;
    const int64_t height = std::min(kBandRows, rows.end - tile.begin);
    if (in_band == 0 && !kPairs) gather_tiles(start, height);
    for (int64_t k = 0; in_band == 0 && kPairs && k < depth.size(); k += 2)
      pair_rows(start + k * a.stride, k + 1 < depth.size() ? a.stride : 0, height, band + k / 2 * kBandRows);
    return band + in_band * (kPairs ? 1 : band_stride);
  }

  // As [tile][depth][kTileRows].
  void gather_tiles(const float* from, int64_t height) const {
    const LeftRows self = *this;
    const int64_t whole = height / kTileRows * kTileRows;
    for (int64_t k = 0; k < self.depth.size(); ++k, from += self.a.stride) {
      for (int64_t i = 0; i <= height; i += 16) __builtin_prefetch(from + kDepthAhead * self.a.stride + i);
      float* const to = self.band + k * kTileRows;
      for (int64_t row = 0; row < whole; row += kTileRows)
        hwy::CopyBytes<kTileRows * sizeof(float)>(from + row, to + row * self.band_stride);
      for (int64_t row = whole; row < height; ++row) to[whole * self.band_stride + row - whole] = from[row];
    }
  }

  MatrixView a;
  Range rows, depth;
  float* band;
  int64_t band_stride;
};

// Where a strip lies, and which stretch of the shared dimension it has summed.
struct StripPlace {
  Range rows, columns;
  bool first_depth, last_depth;
};

// Multiplies `rows` of the left factor by one packed block, handing each strip to the epilogue, which has:
//   prefetch(place, list)   names what finish will touch
//   finish(place, strip)    consumes the strip, whose rows are kWidestPanel apart
template <bool kPairs, class Epilogue>
void multiply_block(const Product& product, Range rows, Range columns, Range depth, const float* packed, float* band,
                    const Epilogue& epilogue) {
  const MatrixView& left = product.a;
  const LeftRows<kPairs> left_rows{left, rows, depth, band, product.blocking.band_stride()};
  const Strides strides = left_rows.strides();
  const int64_t steps = ceil_div(depth.size(), kPairs ? 2 : 1);
  const int64_t strips = ceil_div(columns.size(), kWidestPanel);
  // Each strip prefetches this much of each of the next rows.
  const int64_t instalment = left.transposed ? 0 : round_up(ceil_div(depth.size(), strips), kWidestPanel);
  HWY_ALIGN float sums[kTileRows * kWidestPanel];

  for (int64_t row = rows.begin; row < rows.end; row += kTileRows) {
    const Range tile_rows{row, std::min(rows.end, row + kTileRows)};
    const float* a = left_rows.of(tile_rows);
    for (int64_t strip = 0; strip < strips; ++strip) {
      const int64_t column = columns.begin + strip * kWidestPanel;
      const int64_t width = std::min(kWidestPanel, columns.end - column);
      const StripPlace place{tile_rows, {column, column + width}, depth.begin == 0, depth.end == product.depth};
      PrefetchList prefetches;
      epilogue.prefetch(place, prefetches);
      for (int64_t k = strip * instalment; k < std::min(depth.size(), (strip + 1) * instalment); k += kWidestPanel) {
        for (int64_t next = kTileRows; next < std::min(2 * kTileRows, rows.end - row); ++next) {
          prefetches.add(left.at(row + next, depth.begin + k));
        }
      }
      for (int64_t at = 0; at < width; at += kPanel) {
        tile_kernel<kPairs>(tile_rows.size(), std::min(kPanel, width - at))(
            a, packed + (strip * kWidestPanel + at) * steps, sums + at, steps, strides, prefetches.from(at));
      }
      epilogue.finish(place, sums);
    }
  }
}

template <class Epilogue>
void multiply(const Product& product, Range rows, Range columns, float* scratch, const Epilogue& epilogue) {
  const Blocking& blocking = product.blocking;
  for (int64_t column = columns.begin; column < columns.end; column += blocking.columns) {
    for (int64_t k = 0; k < product.depth; k += blocking.depth) {
      const Range block_columns{column, std::min(columns.end, column + blocking.columns)};
      const Range depth{k, std::min(product.depth, k + blocking.depth)};
      float* band = scratch + blocking.block_floats();
      // Other targets would only imitate it, and more slowly than with factors that are rounded beforehand.
      if constexpr (HWY_NATIVE_DOT_BF16) {
        if (product.rounds) {
          pack_pairs(product.b, depth, block_columns, scratch);
          multiply_block<true>(product, rows, block_columns, depth, scratch, band, epilogue);
          continue;
        }
      }
      pack_block(product.b, depth, block_columns, scratch);
      multiply_block<false>(product, rows, block_columns, depth, scratch, band, epilogue);
    }
  }
}

// Calls body(row, column, lanes, value) for each vector of a strip.
template <class Body>
HWY_INLINE void for_each_result(const StripPlace& place, const float* strip, const Body& body) {
  for (int64_t row = place.rows.begin; row < place.rows.end; ++row, strip += kWidestPanel) {
    const auto visit = [&](int64_t i, auto lanes) {
      body(row, place.columns.begin + i, lanes, hn::Load(Floats(), strip + i));
    };
    if (place.columns.size() == kWidestPanel) {
      for_each_vector({0, kWidestPanel}, visit);
    } else {
      for_each_vector({0, place.columns.size()}, visit);
    }
  }
}

}  // namespace weft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
