#pragma once

#include <optional>
#include <string>

#include "common/storage/file.h"
#include "common/tensor/shape.h"

namespace weft::images {

// A box of an image, as rows of red, green, blue and a spare byte.
struct Pixels {
  static constexpr int64_t kBytes = 4;

  Range rows, columns;
  std::unique_ptr<uint8_t[]> bytes;
};

// A JPEG or PNG file whose header has been read. Every error is an InputError that names the file.
class ImageFile {
 public:
  static std::unique_ptr<ImageFile> open(const std::filesystem::path& path);
  virtual ~ImageFile() = default;

  // As stored.
  int64_t width() const { return width_; }
  int64_t height() const { return height_; }
  // EXIF's, from 1 to 8.
  int orientation() const { return orientation_; }
  std::string_view bytes() const { return bytes_.text(); }

  // The decoder can shrink it by each power of two up to this.
  virtual int most_shrinking() const = 0;
  // Whether it ends with its format's mark. One that does not may be cut short.
  virtual bool ends_properly() const = 0;
  // Once. At least this box of the shrunk image. `background` is the grey behind transparent pixels, from 0 to 1.
  virtual Pixels decode(int shrinking, Range rows, Range columns, std::optional<double> background) = 0;

 protected:
  ImageFile(std::string name, Bytes bytes) : name_(std::move(name)), bytes_(std::move(bytes)) {}

  void set_size(int64_t width, int64_t height);
  // From a JPEG file, or from EXIF data with its mark.
  void read_orientation(std::string_view exif);
  [[noreturn]] void refuse(std::string_view why) const;

 private:
  std::string name_;
  Bytes bytes_;
  int64_t width_ = 0, height_ = 0;
  int orientation_ = 1;
};

}  // namespace weft::images
