// A convolution as a matrix product. Its input is *unfolded* to a matrix with a row for each window, whose numbers are
// in the order of a channels-last weight.
#include "common/device/cuda/convolutions.h"
#include "common/device/cuda/products.h"
#include "common/device/cuda/windows.cuh"

namespace weft::cuda {
namespace {

using enum Convolution::Side;

struct Unfolding {
  Unfolding(const Shape& images, const Shape& results, const Window& window)
      : rows(results[0] * results[2] * results[3]),
        taps(images[1] * window.kernel[0] * window.kernel[1]),
        columns(round_up(taps, 8)),
        changes_nothing(columns == images[1] && taps == columns && window.stride == std::array<int64_t, 2>{1, 1} &&
                        window.pad == std::array<int64_t, 2>{0, 0}),
        full(images),
        windows(results),
        down(window, 0),
        across(window, 1) {}

  Matrix unfold(Launcher& launcher, const Place& images) const {
    if (changes_nothing) return {images, columns};
    const Place matrix(launcher.take<std::byte>(rows * columns * bytes_in(images.type)), images.type);
    const Numbers in(images), out(matrix);
    const Divisor by_line(across.kernel * full.channels), by_channels(full.channels);
    const bool is_whole = full.channels % 4 == 0;
    for_each_piece(launcher, rows, columns, [=, self = *this] __device__(auto piece) {
      const Pixel window = self.windows.pixel(piece.row);
      const Divisor::Result line = by_line.divide(piece.column);
      const Divisor::Result tap = by_channels.divide(line.remainder);
      int64_t y = line.quotient, x = tap.quotient, channel = tap.remainder;
      // Negative outside the image, and past the last tap.
      const auto position = [&] {
        const int64_t row = self.down.start_of(window.y) + y;
        const int64_t column = self.across.start_of(window.x) + x;
        const bool exists =
            y < self.down.kernel && row >= 0 && row < self.full.height && column >= 0 && column < self.full.width;
        return exists ? self.full.position(window.image, row, column) + channel : -1;
      };
      typename decltype(piece)::Values values{};
      if (is_whole) {
        if (const int64_t at = position(); at >= 0) values = piece.moved_to(at).of(in);
      } else {
        for (int lane = 0; lane < decltype(piece)::kWidth; ++lane) {
          if (const int64_t at = position(); at >= 0) values[lane] = Piece<1>{0, 0, at}.of(in)[0];
          if (++channel < self.full.channels) continue;
          channel = 0;
          x = x + 1 < self.across.kernel ? x + 1 : 0;
          y += x == 0 ? 1 : 0;
        }
      }
      piece.put(out, values);
    });
    return {matrix, columns};
  }

  // The gradient of unfolding.
  void fold(Launcher& launcher, float* images, const float* matrix, int64_t count) const {
    for_each_piece(launcher, count / full.channels, full.channels, [=, self = *this] __device__(auto piece) {
      const Pixel at = self.full.pixel(piece.row);
      const Range ys = self.down.windows_over(at.y, self.windows.height);
      const Range xs = self.across.windows_over(at.x, self.windows.width);
      typename decltype(piece)::Values total{};
      for (int64_t y = ys.begin; y < ys.end; ++y) {
        for (int64_t x = xs.begin; x < xs.end; ++x) {
          const int64_t row = (at.image * self.windows.height + y) * self.windows.width + x;
          const int64_t tap = (at.y - self.down.start_of(y)) * self.across.kernel + at.x - self.across.start_of(x);
          total = total + piece.moved_to(row * self.columns + tap * self.full.channels + piece.column).of(matrix);
        }
      }
      piece.put(images, total);
    });
  }

  // Zeros follow the taps, up to the length that the fastest products want.
  int64_t rows, taps, columns;
  bool changes_nothing;
  Images full, windows;
  Axis down, across;
};

}  // namespace

bool can_unfold(const Convolution& convolution) {
  constexpr int64_t kMostNumbers = int64_t{1} << 28;
  const auto& [input, weight, output] = convolution.shapes;
  const Unfolding unfolding(input, output, convolution.window);
  return weight[1] == input[1] && convolution.window.dilation == std::array<int64_t, 2>{1, 1} &&
         (unfolding.changes_nothing || unfolding.rows * unfolding.columns <= kMostNumbers);
}

void convolve_unfolded(Launcher& launcher, const Convolution& convolution) {
  const auto& [input, weight, output] = convolution.places;
  const Shape& weight_shape = convolution.shapes[kWeight];
  const int64_t channels = weight_shape[0];
  const Unfolding unfolding(convolution.shapes[kInput], convolution.shapes[kOutput], convolution.window);
  const int64_t rows = unfolding.rows;
  const int64_t columns = unfolding.columns;
  const Matrix results{output, channels};
  const bool is_padded = columns > unfolding.taps;
  if (convolution.made == kWeight) {
    const Matrix sums{is_padded ? launcher.take(channels * columns) : weight, columns};
    launcher.products.multiply(launcher,
                               {channels, columns, rows, results.turned(), unfolding.unfold(launcher, input), sums});
    if (is_padded)
      copy(launcher, {channels, unfolding.taps}, {weight, {unfolding.taps, 1}}, {sums.place, {columns, 1}});
    return;
  }
  // Each filter is an image that one window covers.
  const Unfolding padding(weight_shape, {channels, 1, 1, 1}, {convolution.window.kernel, {1, 1}, {0, 0}});
  const Matrix filters = is_padded ? padding.unfold(launcher, weight) : Matrix{weight, columns};
  if (convolution.made == kOutput)
    return launcher.products.multiply(
        launcher, {rows, channels, columns, unfolding.unfold(launcher, input), filters.turned(), results});
  auto* images = static_cast<float*>(input.address);
  float* terms = unfolding.changes_nothing ? images : launcher.take(rows * columns);
  launcher.products.multiply(launcher, {rows, columns, channels, results, filters, {terms, columns}});
  if (!unfolding.changes_nothing) unfolding.fold(launcher, images, terms, element_count(convolution.shapes[kInput]));
}

}  // namespace weft::cuda
