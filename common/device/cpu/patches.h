#pragma once

#include "common/device/cpu/convolution.h"

// The sizes and the scratch memory of convolution by patches.
//
// A *patch* is one window's numbers in a row, in the order height, width, channel, and then a 1 that carries the bias.
// The gradient is summed as a *matrix* of [patch position][out channel].
namespace weft::cpu::patches {

struct Geometry : Convolution {
  // Pixels are handled this many at a time, to stay in the L1 cache.
  static constexpr int64_t kBlock = 16 * kTileRows;

  int64_t pixels() const { return images * out(0) * out(1); }
  int64_t taps() const { return window.kernel[0] * window.kernel[1] * in_channels; }
  int64_t patch_size() const { return taps() + 1; }
  int64_t padded_row() const { return (in[1] + 2 * window.pad[1]) * in_channels; }

  // Whole vectors are copied, so these two leave room for one to hang over the end.
  int64_t image_floats() const {
    return round_up((in[0] + 2 * window.pad[0]) * padded_row(), kWidestVector) + kWidestVector;
  }
  int64_t patches_floats() const { return kBlock * patch_size() + kWidestVector; }
  int64_t matrix_floats() const { return patch_size() * padded_out_channels(); }
  // One padded image, a block of patches and a block of output gradients.
  int64_t task_floats() const { return image_floats() + patches_floats() + kBlock * padded_out_channels(); }

  // Calls visit(position in the weight, position in the matrix) for every weight.
  void for_each_weight(const auto& visit) const {
    const int64_t area = window.kernel[0] * window.kernel[1];
    for (int64_t position = 0, out_channel = 0; out_channel < out_channels; ++out_channel) {
      for (int64_t channel = 0; channel < in_channels; ++channel) {
        for (int64_t pixel = 0; pixel < area; ++pixel) {
          visit(position++, (pixel * in_channels + channel) * padded_out_channels() + out_channel);
        }
      }
    }
  }
};

}  // namespace weft::cpu::patches
