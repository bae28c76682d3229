#pragma once

#include "common/device/cpu/product.h"
#include "common/device/device.h"

// Two ways to convolve that beat oneDNN's direct one on the sizes that they suit; see bench/kernel_bench.cc.
namespace weft::cpu {

struct Convolution {
  int64_t images, in_channels, out_channels;
  // The input's height and width.
  std::array<int64_t, 2> in;
  Window window;

  static Convolution of(const Tensor& input, const Tensor& output, const Window& window) {
    return {input.size(0), input.size(1), output.size(1), {input.size(2), input.size(3)}, window};
  }

  int64_t out(size_t axis) const {
    return (in[axis] + 2 * window.pad[axis] - window.kernel[axis]) / window.stride[axis] + 1;
  }
  int64_t padded_in_channels() const { return round_up(in_channels, kWidestVector); }
  int64_t padded_out_channels() const { return round_up(out_channels, kWidestVector); }
};

enum class Method : uint8_t { kLibrary, kWinograd, kPatches };
Method fastest_for(const op::Convolve& op);
Method fastest_for(const op::ConvolveInputGradient& op);
Method fastest_for(const op::ConvolveWeightGradient& op);

// For 3x3 and 5x5 kernels with stride 1 and enough channels: about a third of the multiplications.
namespace winograd {
bool suits(const Convolution& convolution);
// With `rounds`, the factors are rounded to bfloat16 as they are read.
Kernel compile(const op::Convolve& op, bool rounds);
Kernel compile(const op::ConvolveInputGradient& op, bool rounds);
Kernel compile(const op::ConvolveWeightGradient& op, bool rounds);
}  // namespace winograd

// For the weight gradient of a net's first layer, with its few channels: a product with a matrix of windows.
namespace patches {
bool suits(const Convolution& convolution);
Kernel compile(const op::ConvolveWeightGradient& op);
}  // namespace patches

}  // namespace weft::cpu
