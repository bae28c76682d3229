#include "tests/support/pictures.h"

#include <png.h>
#include <turbojpeg.h>

#include <vector>

namespace weft::test {
namespace {

using std::string_literals::operator""s;

// A big-endian TIFF directory with one entry.
std::string exif_bytes(int orientation) {
  return "MM\0*\0\0\0\x08\0\1\1\x12\0\3\0\0\0\1\0"s + static_cast<char>(orientation) + std::string(6, '\0');
}

}  // namespace

std::string png_bytes(const Picture& picture, const PngForm& form) {
  std::vector<std::vector<png_byte>> rows(picture.height);
  std::vector<png_bytep> pointers;
  // An entry for each pixel.
  std::vector<png_color> palette;
  for (int y = 0; y < picture.height; ++y) {
    for (int x = 0; x < picture.width; ++x) {
      const Colour colour = picture.at(y, x);
      if (form.colour_type == PNG_COLOR_TYPE_PALETTE) {
        rows[y].push_back(palette.size());
        palette.emplace_back(colour[0], colour[1], colour[2]);
        continue;
      }
      for (int channel = 0; channel < 4; ++channel) {
        if (channel == 0 || (form.colour_type & (channel < 3 ? PNG_COLOR_MASK_COLOR : PNG_COLOR_MASK_ALPHA)) != 0)
          rows[y].insert(rows[y].end(), form.depth / 8, colour[channel]);
      }
    }
    pointers.push_back(rows[y].data());
  }
  std::string bytes;
  png_structp png = png_create_write_struct(PNG_LIBPNG_VER_STRING, nullptr, nullptr, nullptr);
  png_infop info = png_create_info_struct(png);
  const auto append = [](png_structp own, png_bytep data, size_t size) {
    static_cast<std::string*>(png_get_io_ptr(own))->append(data, data + size);
  };
  png_set_write_fn(png, &bytes, append, [](png_structp) {});
  png_set_IHDR(png, info, picture.width, picture.height, form.depth, form.colour_type, int{form.interlaced}, 0, 0);
  if (!palette.empty()) png_set_PLTE(png, info, palette.data(), static_cast<int>(palette.size()));
  std::string exif = exif_bytes(form.orientation);
  if (form.orientation > 0) png_set_eXIf_1(png, info, exif.size(), reinterpret_cast<png_bytep>(exif.data()));
  png_set_rows(png, info, pointers.data());
  png_write_png(png, info, PNG_TRANSFORM_IDENTITY, nullptr);
  png_destroy_write_struct(&png, &info);
  return bytes;
}

std::string jpeg_bytes(const Picture& picture, JpegForm form, int orientation) {
  std::vector<unsigned char> pixels;
  for (int i = 0; i < picture.height * picture.width; ++i) {
    for (const int value : picture.at(i / picture.width, i % picture.width)) pixels.push_back(value);
  }
  tjhandle encoder = tj3Init(TJINIT_COMPRESS);
  tj3Set(encoder, TJPARAM_QUALITY, 100);
  tj3Set(encoder, TJPARAM_SUBSAMP,
         form == JpegForm::kGrey         ? TJSAMP_GRAY
         : form == JpegForm::kSubsampled ? TJSAMP_420
                                         : TJSAMP_444);
  tj3Set(encoder, TJPARAM_PROGRESSIVE, int{form == JpegForm::kProgressive});
  unsigned char* buffer = nullptr;
  size_t size = 0;
  tj3Compress8(encoder, pixels.data(), picture.width, 0, picture.height,
               form == JpegForm::kCmyk ? TJPF_CMYK : TJPF_RGBX, &buffer, &size);
  std::string bytes(buffer, buffer + size);
  tj3Free(buffer);
  tj3Destroy(encoder);
  const std::string exif = "Exif\0\0"s + exif_bytes(orientation);
  // After another APP1 segment, as some editors leave it.
  if (orientation > 0) bytes.insert(2, "\xFF\xE1\0\x0Ahttp://x\xFF\xE1\0"s + static_cast<char>(exif.size() + 2) + exif);
  return bytes;
}

}  // namespace weft::test
