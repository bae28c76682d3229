// One thread's matrix product. Included once for each Highway target.
//
// The left factor is read where it lies, a number at a time. The right factor is packed, a *block* of panels at a time,
// to stay in the L2 cache. Training multiplies a small batch by large weights, so the weights take the left side or
// the epilogue, where they need no packing, and each tile prefetches them while its arithmetic runs.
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

class PrefetchList {
 public:
  HWY_INLINE void add(const float* stretch) {
    if (count_ < kCapacity) stretches_[count_++] = stretch;
  }
  HWY_INLINE Prefetches all() const { return {stretches_, count_}; }

 private:
  static constexpr size_t kCapacity = 160;
  const float* stretches_[kCapacity];
  size_t count_ = 0;
};

// Packs one block of the right factor as [panel][depth][kPanel].
inline void pack_block(const MatrixView& b, Range depth, Range columns, float* packed) {
  for (int64_t column = columns.begin; column < columns.end; column += kPanel, packed += depth.size() * kPanel) {
    const int64_t width = std::min(kPanel, columns.end - column);
    if (b.transposed) {
      transpose(b.at(depth.begin, column), b.stride, width, depth.size(), packed, kPanel, true);
      continue;
    }
    for (int64_t row = 0; row < depth.size(); ++row) {
      const float* from = b.at(depth.begin + row, column);
      float* to = packed + row * kPanel;
      for_each_vector({0, width}, [&](int64_t i, auto lanes) { hn::Store(lanes.load(from + i), Floats(), to + i); });
    }
  }
}

// Where a tile lies, and which stretch of the shared dimension it has summed.
struct TilePlace {
  Range rows, columns;
  bool first_depth, last_depth;
};

// Multiplies `rows` of the left factor by one packed block, handing each tile to the epilogue, which has:
//   prefetch(place, list)   names what finish will touch
//   finish(place, tile)     consumes the tile, whose rows are kPanel apart
template <class Epilogue>
void multiply_block(const Product& product, Range rows, Range columns, Range depth, const float* packed, float* band,
                    const Epilogue& epilogue) {
  const MatrixView& left = product.a;
  const Strides strides{left.transposed ? product.blocking.band_stride() : left.stride, 1, kPanel, kPanel};
  const int64_t panels = ceil_div(columns.size(), kPanel);
  // Each panel prefetches this much of each of the next rows.
  const int64_t instalment = left.transposed ? 0 : ceil_div(ceil_div(depth.size(), kPanel), panels) * kPanel;
  HWY_ALIGN float tile[kTileRows * kPanel];

  for (int64_t row = rows.begin; row < rows.end; row += kTileRows) {
    const Range tile_rows{row, std::min(rows.end, row + kTileRows)};
    const float* a = left.at(row, depth.begin);
    if (left.transposed) {
      const int64_t in_band = (row - rows.begin) % kBandRows;
      if (in_band == 0) {
        transpose(a, left.stride, depth.size(), std::min(kBandRows, rows.end - row), band, strides.a_row, true);
      }
      a = band + in_band * strides.a_row;
    }
    for (int64_t panel = 0; panel < panels; ++panel) {
      const int64_t column = columns.begin + panel * kPanel;
      const TilePlace place{
          tile_rows, {column, std::min(columns.end, column + kPanel)}, depth.begin == 0, depth.end == product.depth};
      PrefetchList prefetches;
      epilogue.prefetch(place, prefetches);
      for (int64_t k = panel * instalment; k < std::min(depth.size(), (panel + 1) * instalment); k += kPanel) {
        for (int64_t next = kTileRows; next < std::min(2 * kTileRows, rows.end - row); ++next) {
          prefetches.add(a + next * strides.a_row + k);
        }
      }
      tile_kernel(tile_rows.size(), place.columns.size())(a, packed + panel * kPanel * depth.size(), tile, depth.size(),
                                                          strides, prefetches.all());
      epilogue.finish(place, tile);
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
      pack_block(product.b, depth, block_columns, scratch);
      multiply_block(product, rows, block_columns, depth, scratch, scratch + blocking.block_floats(), epilogue);
    }
  }
}

// Calls body(row, column, lanes, value) for each vector of a tile.
template <class Body>
HWY_INLINE void for_each_result(const TilePlace& place, const float* tile, const Body& body) {
  for (int64_t row = place.rows.begin; row < place.rows.end; ++row, tile += kPanel) {
    const auto visit = [&](int64_t i, auto lanes) {
      body(row, place.columns.begin + i, lanes, hn::Load(Floats(), tile + i));
    };
    if (place.columns.size() == kPanel) {
      for_each_vector({0, kPanel}, visit);
    } else {
      for_each_vector({0, place.columns.size()}, visit);
    }
  }
}

}  // namespace weft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
