// One thread's matrix product. Included once for each Highway target.
//
// The result is made in *tiles* of kTileRows rows and one *panel* of columns, held in registers. The left factor is
// read where it lies, a number at a time; the right factor is packed, a *block* of panels at a time, to stay in the L2
// cache. Training multiplies a small batch by large weights, so memory must be kept busy while the arithmetic runs:
// each tile prefetches what its successors and its own epilogue will read, and packs a little of the next block.
#if defined(WEFT_CPU_PRODUCT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef WEFT_CPU_PRODUCT_INL_H
#undef WEFT_CPU_PRODUCT_INL_H
#else
#define WEFT_CPU_PRODUCT_INL_H
#endif

#include <utility>

#include "common/device/cpu/product.h"
#include "common/device/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace weft::cpu::HWY_NAMESPACE {

constexpr int64_t kPanelVectors = kLanes == 16 ? 4 : 2;
constexpr int64_t kPanel = kPanelVectors * kLanes;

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

// Stretches of one panel's width that a tile should prefetch.
class Prefetches {
 public:
  HWY_INLINE void add(const float* stretch) {
    if (count_ < kCapacity) stretches_[count_++] = stretch;
  }
  HWY_INLINE const float* const* begin() const { return stretches_; }
  HWY_INLINE const float* const* end() const { return stretches_ + count_; }

 private:
  static constexpr int kCapacity = 160;
  const float* stretches_[kCapacity];
  int count_ = 0;
};

HWY_INLINE void prefetch_stretch(const float* stretch) {
  for (int64_t i = 0; i < kPanel; i += 16) __builtin_prefetch(stretch + i, 0, 2);
}

// tile[kRows, kVectors * kLanes] = a[kRows, depth] panel[depth, kVectors * kLanes]; both have rows kPanel apart.
template <int kRows, int kVectors>
HWY_NOINLINE void multiply_tile(const float* a, int64_t a_stride, const float* panel, int64_t depth, float* tile,
                                const Prefetches& prefetches) {
  V sums[kRows][kVectors];
#pragma GCC unroll 24
  for (int i = 0; i < kRows * kVectors; ++i) sums[i / kVectors][i % kVectors] = splat(0);
  const auto step = [&](int64_t k) __attribute__((always_inline)) {
    V right[kVectors];
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) right[v] = hn::Load(Floats(), panel + k * kPanel + v * kLanes);
#pragma GCC unroll 6
    for (int row = 0; row < kRows; ++row) {
      const V left = splat(a[row * a_stride + k]);
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) sums[row][v] = hn::MulAdd(left, right[v], sums[row][v]);
    }
  };
  const float* const* next = prefetches.begin();
  const float* const* last = prefetches.end();
  int64_t k = 0;
  // Spread out: a burst of prefetches would fill the miss queue and stall the arithmetic.
  for (; k + 4 <= depth && next != last; k += 4) {
    prefetch_stretch(*next++);
#pragma GCC unroll 4
    for (int64_t i = 0; i < 4; ++i) step(k + i);
  }
  for (; next != last; ++next) prefetch_stretch(*next);
#pragma GCC unroll 2
  for (; k < depth; ++k) step(k);
#pragma GCC unroll 24
  for (int i = 0; i < kRows * kVectors; ++i) {
    hn::Store(sums[i / kVectors][i % kVectors], Floats(), tile + i / kVectors * kPanel + i % kVectors * kLanes);
  }
}

// Entry (rows - 1) * kPanelVectors + vectors - 1 multiplies a tile of that size.
template <size_t... kIndex>
constexpr auto tile_kernels(std::index_sequence<kIndex...> /*unused*/) {
  return std::array{&multiply_tile<kIndex / kPanelVectors + 1, kIndex % kPanelVectors + 1>...};
}
constexpr auto kTileKernels = tile_kernels(std::make_index_sequence<kTileRows * kPanelVectors>());

// Packs one block of the right factor as [panel][depth][kPanel], all at once or in instalments.
class BlockPacker {
 public:
  BlockPacker(const MatrixView& b, Range depth, Range columns, float* packed)
      : b_(b), depth_(depth), columns_(columns), packed_(packed), done_{depth.begin, columns.begin}, asked_(done_) {}

  int64_t stretches() const { return depth_.size() * ceil_div(columns_.size(), kPanel); }

  // Packs the stretches that the last call asked for, and asks for up to `count` more.
  HWY_INLINE void advance(int64_t count, Prefetches& prefetches) {
    if (b_.transposed) return;
    while (done_ != asked_) pack_stretch();
    for (; count > 0 && asked_.row < depth_.end; --count, move_on(asked_)) {
      prefetches.add(b_.at(asked_.row, asked_.column));
    }
  }

  const float* finish() {
    if (!b_.transposed) {
      while (done_.row < depth_.end) pack_stretch();
      return packed_;
    }
    for (int64_t column = columns_.begin; column < columns_.end; column += kPanel) {
      transpose(b_.at(depth_.begin, column), b_.stride, std::min(kPanel, columns_.end - column), depth_.size(),
                packed_ + (column - columns_.begin) * depth_.size(), kPanel, true);
    }
    return packed_;
  }

 private:
  struct Position {
    int64_t row, column;
    bool operator==(const Position&) const = default;
  };

  HWY_INLINE void move_on(Position& position) const {
    position.column += kPanel;
    if (position.column >= columns_.end) position = {position.row + 1, columns_.begin};
  }

  HWY_INLINE void pack_stretch() {
    const float* from = b_.data + done_.row * b_.stride + done_.column;
    float* to = packed_ + (done_.column - columns_.begin) * depth_.size() + (done_.row - depth_.begin) * kPanel;
    const auto copy = [&](int64_t i, auto lanes) { hn::Store(lanes.load(from + i), Floats(), to + i); };
    if (done_.column + kPanel <= columns_.end) {
      for_each_vector({0, kPanel}, copy);
    } else {
      for_each_vector({0, columns_.end - done_.column}, copy);
    }
    move_on(done_);
  }

  MatrixView b_;
  Range depth_, columns_;
  float* packed_;
  Position done_, asked_;
};

// Where a tile lies, and which stretch of the shared dimension it has summed.
struct TilePlace {
  Range rows, columns;
  bool first_depth, last_depth;
};

// Multiplies the product's `rows` and `columns`, handing each tile to the epilogue, which has:
//   prefetch(place, prefetches)   names what finish will touch
//   finish(place, tile)           consumes the tile, whose rows are kPanel apart
template <class Epilogue>
void multiply(const Product& product, Range rows, Range columns, float* scratch, const Epilogue& epilogue) {
  const Blocking& blocking = product.blocking;
  const int64_t depth_blocks = ceil_div(product.depth, blocking.depth);
  const int64_t blocks = depth_blocks * ceil_div(columns.size(), blocking.columns);
  const auto depth_of = [&](int64_t block) {
    const int64_t begin = block % depth_blocks * blocking.depth;
    return block < blocks ? Range{begin, std::min(product.depth, begin + blocking.depth)} : Range{};
  };
  const auto columns_of = [&](int64_t block) {
    const int64_t begin = columns.begin + block / depth_blocks * blocking.columns;
    return intersect(Range{begin, begin + blocking.columns}, columns);
  };
  const auto packer_of = [&](int64_t block) {
    return BlockPacker(product.b, depth_of(block), columns_of(block), scratch + block % 2 * blocking.block_floats());
  };
  float* const band = scratch + 2 * blocking.block_floats();
  HWY_ALIGN float tile[kTileRows * kPanel];

  BlockPacker packer = packer_of(0);
  for (int64_t block = 0; block < blocks; ++block) {
    const Range depth = depth_of(block);
    const Range block_columns = columns_of(block);
    const float* const packed = packer.finish();
    packer = packer_of(block + 1);
    const int64_t panels = ceil_div(block_columns.size(), kPanel);
    const int64_t instalment = ceil_div(packer.stretches(), ceil_div(rows.size(), kTileRows) * panels);
    const int64_t a_instalment = ceil_div(ceil_div(depth.size(), kPanel), panels) * kPanel;

    for (int64_t row = rows.begin; row < rows.end; row += kTileRows) {
      const Range tile_rows{row, std::min(rows.end, row + kTileRows)};
      const float* a = product.a.at(row, depth.begin);
      int64_t a_stride = product.a.stride;
      if (product.a.transposed) {
        const int64_t in_band = (row - rows.begin) % kBandRows;
        a_stride = blocking.band_stride();
        if (in_band == 0) {
          transpose(a, product.a.stride, depth.size(), std::min(kBandRows, rows.end - row), band, a_stride, true);
        }
        a = band + in_band * a_stride;
      }

      for (int64_t panel = 0; panel < panels; ++panel) {
        const int64_t column = block_columns.begin + panel * kPanel;
        const TilePlace place{tile_rows,
                              {column, std::min(block_columns.end, column + kPanel)},
                              depth.begin == 0,
                              depth.end == product.depth};
        Prefetches prefetches;
        epilogue.prefetch(place, prefetches);
        packer.advance(instalment, prefetches);
        if (!product.a.transposed) {
          const int64_t end = std::min(depth.size(), (panel + 1) * a_instalment);
          for (int64_t next = tile_rows.end; next < std::min(rows.end, tile_rows.end + kTileRows); ++next) {
            for (int64_t k = panel * a_instalment; k < end; k += kPanel)
              prefetches.add(a + (next - row) * a_stride + k);
          }
        }
        const int64_t kernel = (tile_rows.size() - 1) * kPanelVectors + ceil_div(place.columns.size(), kLanes) - 1;
        kTileKernels[kernel](a, a_stride, packed + panel * kPanel * depth.size(), depth.size(), tile, prefetches);
        epilogue.finish(place, tile);
      }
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
