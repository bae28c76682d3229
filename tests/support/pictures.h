#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <string>

namespace weft::test {

// Red, green, blue and alpha; or cyan, magenta, yellow and black, inverted.
using Colour = std::array<int, 4>;

struct Picture {
  int height, width;
  std::function<Colour(int y, int x)> at;
};

struct PngForm {
  // As libpng numbers them. Grey is taken from red.
  int colour_type = 2, depth = 8;
  bool interlaced = false;
  int orientation = 0;
};

enum class JpegForm : uint8_t { kColour, kSubsampled, kProgressive, kGrey, kCmyk };

std::string png_bytes(const Picture& picture, const PngForm& form = {});
std::string jpeg_bytes(const Picture& picture, JpegForm form = JpegForm::kColour, int orientation = 0);

}  // namespace weft::test
