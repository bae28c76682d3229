// Pooling of channels-last images, a vector of channels at a time.
#include <limits>

#include "common/device/cpu/kernels.h"
#include "common/device/cpu/parallel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "common/device/cpu/pooling.cc"
#include <hwy/foreach_target.h>

#include "common/device/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace weft::cpu::HWY_NAMESPACE {
namespace {

// One window's pixels that lie inside the image.
struct Patch {
  Range rows, columns;
  // The window's corner, which may lie in the padding.
  int64_t top, left;
  int64_t image_start, row_stride, column_stride, kernel_width;

  // Calls visit(the pixel's offset in the images, its place in the window).
  template <class Visit>
  HWY_INLINE void for_each_pixel(const Visit& visit) const {
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      for (int64_t column = columns.begin; column < columns.end; ++column) {
        visit(image_start + row * row_stride + column * column_stride, place(row, column));
      }
    }
  }
  HWY_INLINE hn::Vec<Integers> place(int64_t row, int64_t column) const {
    return hn::Set(Integers(), static_cast<int32_t>((row - top) * kernel_width + column - left));
  }
};

// Calls body(patch, the pooled pixel's offset) for each window of one image.
template <class Body>
HWY_INLINE void for_each_patch(const Window& window, const Shape& full, const Shape& pooled, int64_t image,
                               const Body& body) {
  const int64_t channels = full[1];
  int64_t offset = image * channels * pooled[2] * pooled[3];
  for (int64_t y = 0; y < pooled[2]; ++y) {
    for (int64_t x = 0; x < pooled[3]; ++x, offset += channels) {
      const int64_t top = y * window.stride[0] - window.pad[0];
      const int64_t left = x * window.stride[1] - window.pad[1];
      body(Patch{.rows = intersect(Range{top, top + window.kernel[0]}, Range{0, full[2]}),
                 .columns = intersect(Range{left, left + window.kernel[1]}, Range{0, full[3]}),
                 .top = top,
                 .left = left,
                 .image_start = image * channels * full[2] * full[3],
                 .row_stride = channels * full[3],
                 .column_stride = channels,
                 .kernel_width = window.kernel[1]},
           offset);
    }
  }
}

HWY_INLINE V inverse_area(const Window& window) {
  return splat(1.0F / static_cast<float>(window.kernel[0] * window.kernel[1]));
}

void pool(const op::Pool& op, Range images) {
  const float* in = op.in.data();
  float* out = op.out.data();
  auto* choices = op.choices.data<int32_t>();
  const Range channels{0, op.in.size(1)};
  const V scale = inverse_area(op.window);
  const auto average = [&](const Patch& patch, int64_t pooled) {
    for_each_vector(channels, [&](int64_t c, auto lanes) {
      V total = splat(0);
      patch.for_each_pixel([&](int64_t pixel, auto) { total += lanes.load(in + pixel + c); });
      lanes.store(total * scale, out + pooled + c);
    });
  };
  const auto maximum = [&](const Patch& patch, int64_t pooled) {
    for_each_vector(channels, [&](int64_t c, auto lanes) {
      V best = splat(-std::numeric_limits<float>::infinity());
      auto choice = patch.place(patch.rows.begin, patch.columns.begin);
      patch.for_each_pixel([&](int64_t pixel, auto place) {
        const V value = lanes.load(in + pixel + c);
        const auto better = hn::Or(value > best, hn::IsNaN(value));
        best = select(better, value, best);
        choice = hn::IfThenElse(hn::RebindMask(Integers(), better), place, choice);
      });
      lanes.store(best, out + pooled + c);
      if (choices != nullptr) lanes.store(choice, choices + pooled + c);
    });
  };
  for (int64_t image = images.begin; image < images.end; ++image) {
    if (op.kind == op::Pooling::kMax) {
      for_each_patch(op.window, op.in.shape(), op.out.shape(), image, maximum);
    } else {
      for_each_patch(op.window, op.in.shape(), op.out.shape(), image, average);
    }
  }
}

void pool_gradient(const op::PoolGradient& op, Range images) {
  const float* gradient = op.gradient.data();
  const auto* choices = op.choices.data<int32_t>();
  float* out = op.out.data();
  const Range channels{0, op.out.size(1)};
  const int64_t image_size = op.out.count() / op.out.size(0);
  const V scale = inverse_area(op.window);
  const bool is_max = op.kind == op::Pooling::kMax;
  for (int64_t image = images.begin; image < images.end; ++image) {
    std::fill_n(out + image * image_size, image_size, 0.0F);
    for_each_patch(op.window, op.out.shape(), op.gradient.shape(), image, [&](const Patch& patch, int64_t pooled) {
      for_each_vector(channels, [&](int64_t c, auto lanes) {
        const V arriving = lanes.load(gradient + pooled + c);
        patch.for_each_pixel([&](int64_t pixel, auto place) {
          const V share =
              is_max ? hn::IfThenElseZero(hn::RebindMask(Floats(), lanes.load(choices + pooled + c) == place), arriving)
                     : arriving * scale;
          lanes.store(lanes.load(out + pixel + c) + share, out + pixel + c);
        });
      });
    });
  }
}

}  // namespace
}  // namespace weft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace weft::cpu {

HWY_EXPORT(pool);
HWY_EXPORT(pool_gradient);

Kernel compile(const op::Pool& op) {
  return over_ranges(op, HWY_DYNAMIC_POINTER(pool), op.in.size(0), op.in.count() / op.in.size(0));
}

Kernel compile(const op::PoolGradient& op) {
  return over_ranges(op, HWY_DYNAMIC_POINTER(pool_gradient), op.out.size(0), op.out.count() / op.out.size(0));
}

}  // namespace weft::cpu
#endif
