#pragma once

#include <array>
#include <span>

#include "worker/data/images/image_file.h"

namespace weft::images {

// Where a result's pixels lie along one direction of an image: pixel i covers origin + [i, i + 1] * step.
struct Axis {
  int64_t count;
  double origin, step;
  // The image's pixels that may contribute.
  Range bounds;

  // The same pixels, last first.
  Axis reversed() const { return {count, origin + static_cast<double>(count) * step, -step, bounds}; }
};

// A result is byte * gain + offset, by channel.
struct Tone {
  std::array<float, 3> gain, offset;
  std::optional<double> background;
};

// Height and width, once the image is turned as its EXIF data says.
std::array<int64_t, 2> upright_size(const ImageFile& image);

// Fills [3, down.count, across.count] from the upright image, with the triangle filter that Pillow calls bilinear. It
// decodes no more than it needs.
void resample(ImageFile& image, Axis down, Axis across, const Tone& tone, std::span<float> out);

}  // namespace weft::images
