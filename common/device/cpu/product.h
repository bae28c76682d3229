#pragma once

#include "common/tensor/shape.h"

// The description of a matrix product, whatever the vector width. product-inl.h explains the words and computes it.
namespace weft::cpu {

constexpr int64_t kTileRows = 6;
// Every target's vector and panel divide these.
constexpr int64_t kWidestVector = 16;
constexpr int64_t kWidestPanel = 64;
// A transposed left factor is gathered this many rows at a time: whole tiles and whole vectors.
constexpr int64_t kBandRows = 48;
constexpr int64_t kMaxBlockDepth = 1024;
// Of a left factor that is multiplied by dot products and not in tiles.
constexpr int64_t kMostDottedRows = 8;

// Of one core.
int64_t level2_cache_bytes();
// Of the target in use.
int64_t vector_lanes();
// Whether the vector width in use has instructions for products of bfloat16.
bool multiplies_pairs();

struct MatrixView {
  const float* data;
  // Between rows or, if transposed, between columns.
  int64_t stride;
  bool transposed;

  const float* at(int64_t row, int64_t column) const {
    return transposed ? data + column * stride + row : data + row * stride + column;
  }
};

// The size of the right factor's blocks.
struct Blocking {
  int64_t depth;
  int64_t columns;

  int64_t block_floats() const { return depth * columns; }
  // One line more than a row needs, so that rows do not compete for one cache set.
  int64_t band_stride() const { return round_up(depth, 16) + 16; }
  // A block and a band.
  int64_t scratch_floats() const { return block_floats() + kBandRows * band_stride(); }
};

struct Product {
  MatrixView a, b;
  int64_t depth;
  Blocking blocking;
  // The factors, to bfloat16. Only if multiplies_pairs().
  bool rounds;
};

// A right factor of [depth, columns] that is packed whole, for many products.
struct PackedFactor {
  float* panels;
  int64_t depth, columns;
  // It and what it multiplies are rounded to bfloat16, as pairs.
  bool rounds;

  int64_t steps() const { return rounds ? ceil_div(depth, 2) : depth; }
};

// How one product is divided among threads and into blocks.
struct ProductSchedule {
  // Compute the transposed result, so that the roles of the factors change.
  bool swapped;
  // Of the result that is computed.
  int64_t rows, columns;
  int row_parts, column_parts;
  Blocking blocking;
  bool rounds;

  int tasks() const { return row_parts * column_parts; }
  Range rows_of(int task) const;
  Range columns_of(int task) const;
};

struct ProductShape {
  int64_t rows, columns, depth;
  bool a_transposed, b_transposed;
  // Each tile must come out finished and in place, because there is no result to keep partial sums in.
  bool single_pass;
  bool rounds;
};

// Picks the cheapest schedule for the calling thread's OpenMP team.
ProductSchedule schedule_product(const ProductShape& shape);

}  // namespace weft::cpu
