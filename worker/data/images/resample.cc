#include "worker/data/images/resample.h"

#include <cmath>
#include <cstring>
#include <vector>

namespace weft::images {
namespace {

// A JPEG decoder's shrinking is coarser than the filter, so it leaves at least this much for the filter to do.
constexpr double kLeastStepLeft = 2;

using Pixel = float __attribute__((vector_size(4 * sizeof(float))));

// Each of the result's pixels is a weighted sum of `taps` of the image's.
struct Filter {
  explicit Filter(const Axis& axis) {
    const double support = std::max(std::abs(axis.step), 1.0);
    taps = std::min(static_cast<int64_t>(std::ceil(2 * support)), axis.bounds.size());
    weights.resize(axis.count * taps);
    for (int64_t i = 0; i < axis.count; ++i) {
      const double centre = axis.origin + (static_cast<double>(i) + 0.5) * axis.step - 0.5;
      const int64_t first = firsts.emplace_back(std::clamp(static_cast<int64_t>(std::floor(centre - support)) + 1,
                                                           axis.bounds.begin, axis.bounds.end - taps));
      const std::span own = std::span(weights).subspan(i * taps, taps);
      float sum = 0;
      for (int64_t tap = 0; tap < taps; ++tap)
        sum += own[tap] =
            static_cast<float>(std::max(0.0, 1 - std::abs(static_cast<double>(first + tap) - centre) / support));
      for (float& weight : own) weight /= sum;
    }
  }

  Range reach() const {
    return {std::min(firsts.front(), firsts.back()), std::max(firsts.front(), firsts.back()) + taps};
  }

  int64_t taps;
  std::vector<int64_t> firsts;
  std::vector<float> weights;
};

Axis mirrored(const Axis& axis, int64_t size) {
  return {axis.count,
          static_cast<double>(size) - axis.origin,
          -axis.step,
          {size - axis.bounds.end, size - axis.bounds.begin}};
}

Axis shrunk(const Axis& axis, int by) {
  return {axis.count, axis.origin / by, axis.step / by, {axis.bounds.begin / by, ceil_div(axis.bounds.end, by)}};
}

void add_row(const uint8_t* __restrict row, float weight, int64_t count, float* __restrict sums) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) sums[i] += weight * static_cast<float>(row[i]);
}

}  // namespace

std::array<int64_t, 2> upright_size(const ImageFile& image) {
  return image.orientation() > 4 ? std::array{image.width(), image.height()}
                                 : std::array{image.height(), image.width()};
}

void resample(ImageFile& image, Axis down, Axis across, const Tone& tone, std::span<float> out) {
  // The axes are turned, and not the pixels. From here on they are the stored image's.
  std::array<int64_t, 2> strides{across.count, 1};
  const int orientation = image.orientation();
  if (orientation > 4) {
    std::swap(down, across);
    std::swap(strides[0], strides[1]);
  }
  if (std::ranges::contains(std::array{2, 3, 7, 8}, orientation)) across = mirrored(across, image.width());
  if (std::ranges::contains(std::array{3, 4, 6, 7}, orientation)) down = mirrored(down, image.height());

  const double step = std::min(std::abs(down.step), std::abs(across.step));
  int shrinking = 1;
  while (shrinking < image.most_shrinking() && step >= 2 * shrinking * kLeastStepLeft) shrinking *= 2;
  const Filter rows(shrunk(down, shrinking));
  const Filter columns(shrunk(across, shrinking));
  const Range reach = columns.reach();
  const Pixels pixels = image.decode(shrinking, rows.reach(), reach, tone.background);

  const int64_t plane = down.count * across.count;
  const Pixel gain{tone.gain[0], tone.gain[1], tone.gain[2]};
  const Pixel offset{tone.offset[0], tone.offset[1], tone.offset[2]};
  std::vector<float> line(reach.size() * Pixels::kBytes);
  for (int64_t y = 0; y < down.count; ++y) {
    std::ranges::fill(line, 0.0F);
    for (int64_t tap = 0; tap < rows.taps; ++tap) {
      const float weight = rows.weights[y * rows.taps + tap];
      const int64_t first =
          (rows.firsts[y] + tap - pixels.rows.begin) * pixels.columns.size() + reach.begin - pixels.columns.begin;
      if (weight != 0) add_row(&pixels.bytes[first * Pixels::kBytes], weight, std::ssize(line), line.data());
    }
    const float* weight = columns.weights.data();
    for (int64_t x = 0; x < across.count; ++x) {
      const float* from = &line[(columns.firsts[x] - reach.begin) * Pixels::kBytes];
      Pixel sum{};
      for (int64_t tap = 0; tap < columns.taps; ++tap) {
        Pixel term;
        std::memcpy(&term, from + tap * Pixels::kBytes, sizeof(term));
        sum += term * *weight++;
      }
      sum = sum * gain + offset;
      float* to = &out[y * strides[0] + x * strides[1]];
      to[0] = sum[0];
      to[plane] = sum[1];
      to[2 * plane] = sum[2];
    }
  }
}

}  // namespace weft::images
