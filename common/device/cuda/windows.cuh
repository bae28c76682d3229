// Windows that slide over images.
#pragma once

#include "common/device/cuda/tools.cuh"

namespace weft::cuda {

struct Pixel {
  int64_t image, y, x;
};

// Channels-last images, which are a matrix with a row for each pixel.
struct Images {
  explicit Images(const Shape& shape)
      : channels(shape[1]), height(shape[2]), width(shape[3]), by_height(height), by_width(width) {}

  WEFT_FUNCTOR Pixel pixel(int64_t row) const {
    const Divisor::Result across = by_width.divide(row);
    const Divisor::Result down = by_height.divide(across.quotient);
    return {down.quotient, down.remainder, across.remainder};
  }
  WEFT_FUNCTOR int64_t position(int64_t image, int64_t y, int64_t x) const {
    return ((image * height + y) * width + x) * channels;
  }

  int64_t channels, height, width;
  Divisor by_height, by_width;
};

// A window along one axis.
struct Axis {
  Axis(const Window& window, size_t axis)
      : kernel(window.kernel[axis]), stride(window.stride[axis]), pad(window.pad[axis]), by_stride(stride) {}

  WEFT_FUNCTOR int64_t start_of(int64_t window) const { return window * stride - pad; }
  // The places, of `count`, that a window holds.
  WEFT_FUNCTOR Range places_in(int64_t window, int64_t count) const {
    return intersect(Range{start_of(window), start_of(window) + kernel}, Range{0, count});
  }
  // The windows, of `count`, that hold a place.
  WEFT_FUNCTOR Range windows_over(int64_t place, int64_t count) const {
    return {by_stride.divide(std::max<int64_t>(place + pad - kernel + stride, 0)).quotient,
            std::min(by_stride.divide(place + pad).quotient + 1, count)};
  }

  int64_t kernel, stride, pad;
  Divisor by_stride;
};

}  // namespace weft::cuda
