#pragma once

#include "common/device/cpu/convolution.h"

// The sizes and the scratch memory of Winograd's convolution.
//
// Images are cut into overlapping 6x6 *squares*. Transformed, each of a square's 36 *points* meets only the same point
// of the transformed kernel, so a *block* of squares is convolved by 36 small matrix products, one for each *plane*.
namespace weft::cpu::winograd {

constexpr int kSide = 6;
constexpr int kPoints = kSide * kSide;

struct Geometry : Convolution {
  explicit Geometry(const Convolution& convolution, bool rounds_factors = false);

  int64_t squares() const { return images * down * across; }
  // The extra line keeps the planes in different cache sets.
  static int64_t plane(int64_t rows, int64_t columns) { return rows * columns + kWidestVector; }
  // [in channel][out channel], [square][in channel] and [square][out channel].
  int64_t weight_plane() const { return plane(in_channels, padded_out_channels()); }
  int64_t in_plane() const { return plane(block, padded_in_channels()); }
  int64_t out_plane() const { return plane(block, padded_out_channels()); }
  int64_t block_floats() const { return kPoints * (in_plane() + out_plane()); }
  // One thread's sums for the weight gradient: the planes, and then the bias.
  int64_t sums_floats() const { return kPoints * weight_plane() + padded_out_channels(); }

  // A square's outputs along each side, and an image's squares along each axis.
  int64_t step, down, across;
  // Squares in a block.
  int64_t block;
  bool rounds;
};

// Where a convolution reads and writes. The input gradient is a convolution too: of the output's gradient, with the
// kernel mirrored and its channels exchanged.
struct Job {
  Geometry geometry;
  Tensor out, in, weight, bias;
  Activation activation;
  bool mirrored;
};

}  // namespace weft::cpu::winograd
