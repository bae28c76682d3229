#include "common/device/cpu/patches.h"

#include "common/device/cpu/parallel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "common/device/cpu/patches.cc"
#include <hwy/foreach_target.h>

#include "common/device/cpu/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace weft::cpu::HWY_NAMESPACE {
namespace {

// Writes the patches of `pixels` of one padded image.
void gather_patches(const patches::Geometry& g, const float* image, Range pixels, float* to) {
  const int64_t width = g.out(1);
  const int64_t padded_row = g.padded_row();
  const int64_t run = g.window.kernel[1] * g.in_channels;
  const int64_t runs = g.window.kernel[0];
  const int64_t down = g.window.stride[0] * padded_row;
  const int64_t across = g.window.stride[1] * g.in_channels;
  for (int64_t left = pixels.size(), y = pixels.begin / width, x = pixels.begin % width; left > 0; --left) {
    const float* from = image + y * down + x * across;
    for (int64_t row = 0; row < runs; ++row, from += padded_row, to += run) {
      for (int64_t i = 0; i < run; i += kLanes) hn::StoreU(hn::LoadU(Floats(), from + i), Floats(), to + i);
    }
    *to++ = 1;
    if (++x == width) x = 0, ++y;
  }
}

// Calls body(pixels, their patches, room for their gradients) for each block of the output pixels.
template <class Body>
HWY_INLINE void for_each_block(const patches::Geometry& g, const Tensor& in, Range pixels, float* scratch,
                               const Body& body) {
  float* const image = scratch;
  float* const block_patches = image + g.image_floats();
  const int64_t area = g.out(0) * g.out(1);
  const int64_t row = g.in[1] * g.in_channels;
  std::fill_n(image, g.image_floats(), 0.0F);
  for (int64_t index = pixels.begin / area; index * area < pixels.end; ++index) {
    for (int64_t y = 0; y < g.in[0]; ++y) {
      std::copy_n(in.data() + (index * g.in[0] + y) * row, row,
                  image + (y + g.window.pad[0]) * g.padded_row() + g.window.pad[1] * g.in_channels);
    }
    const Range own = intersect(pixels, Range{index * area, (index + 1) * area});
    for (int64_t first = own.begin; first < own.end; first += patches::Geometry::kBlock) {
      const Range block{first, std::min(own.end, first + patches::Geometry::kBlock)};
      gather_patches(g, image, {block.begin - index * area, block.end - index * area}, block_patches);
      body(block, block_patches, block_patches + g.patches_floats());
    }
  }
}

void sum_patch_gradient(const op::ConvolveWeightGradient& op, const patches::Geometry& g, Range pixels, float* matrix,
                        float* scratch) {
  const int64_t channels = g.out_channels;
  const int64_t stride = g.padded_out_channels();
  std::fill_n(matrix, g.matrix_floats(), 0.0F);
  for_each_block(g, op.in, pixels, scratch, [&](Range block, const float* block_patches, float* padded) {
    const float* gradient = op.gradient.data() + block.begin * channels;
    if (stride != channels) {
      for (int64_t pixel = 0; pixel < block.size(); ++pixel) {
        for_each_vector({0, channels}, [&](int64_t i, auto lanes) {
          hn::Store(lanes.load(gradient + pixel * channels + i), Floats(), padded + pixel * stride + i);
        });
      }
      gradient = padded;
    }
    multiply_in_cache(block_patches, gradient, matrix, g.patch_size(), channels, block.size(),
                      {1, g.patch_size(), stride, stride, true});
  });
}

}  // namespace
}  // namespace weft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace weft::cpu {

HWY_EXPORT(sum_patch_gradient);

namespace patches {

bool suits(const Convolution& convolution) {
  constexpr int64_t kMostChannels = 4;
  constexpr int64_t kMostTaps = 512;
  return convolution.in_channels <= kMostChannels && Geometry{convolution}.taps() <= kMostTaps;
}

Kernel compile(const op::ConvolveWeightGradient& op) {
  const Geometry g{Convolution::of(op.in, op.gradient, op.window)};
  const int tasks = threads_for(op.gradient.count());
  const auto launch = [op, g, tasks](std::byte* scratch) {
    auto* sums = reinterpret_cast<float*>(scratch);
    const int64_t size = g.matrix_floats();
    run_tasks(tasks, [&](int task) {
      HWY_DYNAMIC_DISPATCH(sum_patch_gradient)(op, g, even_part(g.pixels(), tasks, task), sums + task * size,
                                               sums + tasks * size + task * g.task_floats());
    });
    for (int task = 1; task < tasks; ++task) std::transform(sums, sums + size, sums + task * size, sums, std::plus());
    g.for_each_weight([&](int64_t position, int64_t place) { op.weight_gradient.data()[position] = sums[place]; });
    if (op.bias_gradient)
      std::copy_n(sums + g.taps() * g.padded_out_channels(), g.out_channels, op.bias_gradient.data());
  };
  return {launch, tasks * (g.matrix_floats() + g.task_floats()) * sizeof(float)};
}

}  // namespace patches
}  // namespace weft::cpu
#endif
