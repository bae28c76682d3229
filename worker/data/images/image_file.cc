#include "worker/data/images/image_file.h"

#include <absl/strings/match.h>
#include <libexif/exif-data.h>
#include <png.h>
#include <turbojpeg.h>

#include <cmath>
#include <cstring>

#include "common/error.h"

namespace weft::images {
namespace {

constexpr int64_t kMostPixels = int64_t{1} << 28;
// A progressive file can ask for any number of passes over all of its pixels.
constexpr int kMostScans = 500;

Pixels room_for(Range rows, Range columns) {
  return {rows, columns, std::make_unique_for_overwrite<uint8_t[]>(rows.size() * columns.size() * Pixels::kBytes)};
}

// Mixes each pixel's colours with `grey`, by its fourth byte.
void blend(Pixels& pixels, unsigned grey) {
  uint8_t* pixel = pixels.bytes.get();
  for (int64_t i = 0; i < pixels.rows.size() * pixels.columns.size(); ++i, pixel += Pixels::kBytes) {
    for (int c = 0; c < 3; ++c) pixel[c] = (pixel[c] * pixel[3] + grey * (255 - pixel[3]) + 127) / 255;
  }
}

class Jpeg final : public ImageFile {
 public:
  Jpeg(std::string name, Bytes file) : ImageFile(std::move(name), std::move(file)) {
    if (!decoder_) throw std::bad_alloc();
    tj3Set(decoder_.get(), TJPARAM_SCANLIMIT, kMostScans);
    check(tj3DecompressHeader(decoder_.get(), data(), bytes().size()));
    if (get(TJPARAM_PRECISION) != 8) refuse("only JPEG files of 8 bits a sample are read");
    set_size(get(TJPARAM_JPEGWIDTH), get(TJPARAM_JPEGHEIGHT));
    read_orientation(bytes());
  }

  int most_shrinking() const override { return get(TJPARAM_LOSSLESS) != 0 ? 1 : 8; }
  bool ends_properly() const override { return bytes().ends_with("\xFF\xD9"); }

  Pixels decode(int shrinking, Range rows, Range columns, std::optional<double> /*background*/) override {
    const Range all_columns{0, ceil_div(width(), shrinking)};
    check(tj3SetScalingFactor(decoder_.get(), {1, shrinking}));
    if (const int sampling = get(TJPARAM_SUBSAMP); sampling == TJSAMP_UNKNOWN || get(TJPARAM_LOSSLESS) != 0) {
      rows = {0, ceil_div(height(), shrinking)};
      columns = all_columns;
    } else {
      // The box must begin with a block, and colours at its edge are interpolated from the pixels beside it.
      const int64_t block = tjMCUWidth[sampling] / shrinking;
      columns = intersect({(columns.begin - 2) / block * block, columns.end + 2}, all_columns);
      check(tj3SetCroppingRegion(decoder_.get(), {static_cast<int>(columns.begin), static_cast<int>(rows.begin),
                                                  static_cast<int>(columns.size()), static_cast<int>(rows.size())}));
    }
    Pixels pixels = room_for(rows, columns);
    const bool has_inks = get(TJPARAM_COLORSPACE) == TJCS_CMYK || get(TJPARAM_COLORSPACE) == TJCS_YCCK;
    check(tj3Decompress8(decoder_.get(), data(), bytes().size(), pixels.bytes.get(), 0,
                         has_inks ? TJPF_CMYK : TJPF_RGBX));
    // Inks are stored inverted, so the fourth byte says how little black there is.
    if (has_inks) blend(pixels, 0);
    return pixels;
  }

 private:
  const unsigned char* data() const { return reinterpret_cast<const unsigned char*>(bytes().data()); }
  int get(TJPARAM parameter) const { return tj3Get(decoder_.get(), parameter); }

  // Cameras write stray bytes and unknown marks, about which the decoder only warns. Its other warnings mean lost
  // pixels.
  void check(int status) const {
    if (status == 0) return;
    const std::string_view why = tj3GetErrorStr(decoder_.get());
    const auto says = [&](const char* words) { return absl::StrContains(why, words); };
    if (tj3GetErrorCode(decoder_.get()) == TJERR_FATAL ||
        std::ranges::none_of(std::array{"extraneous bytes", "unknown JFIF", "Unknown Adobe", "Invalid SOS", "ICC"},
                             says))
      refuse(why);
  }

  std::unique_ptr<void, void (*)(tjhandle)> decoder_{tj3Init(TJINIT_DECOMPRESS), tj3Destroy};
};

class Png final : public ImageFile {
 public:
  Png(std::string name, Bytes file) : ImageFile(std::move(name), std::move(file)), unread_(bytes()) {
    // The library needs its handler not to return. It holds nothing on the stack, so an exception serves.
    const auto fail = [](png_structp png, const char* why) { static_cast<Png*>(png_get_error_ptr(png))->refuse(why); };
    png_ = png_create_read_struct(PNG_LIBPNG_VER_STRING, this, fail, [](png_structp, const char*) {});
    info_ = png_create_info_struct(png_);
    if (info_ == nullptr) throw std::bad_alloc();
    png_set_read_fn(png_, &unread_, [](png_structp png, png_bytep to, size_t size) {
      auto& unread = *static_cast<std::string_view*>(png_get_io_ptr(png));
      if (size > unread.size()) png_error(png, "it is cut short");
      std::memcpy(to, unread.data(), size);
      unread.remove_prefix(size);
    });
    png_read_info(png_, info_);
    set_size(png_get_image_width(png_, info_), png_get_image_height(png_, info_));
    png_uint_32 size = 0;
    if (png_bytep exif = nullptr; png_get_eXIf_1(png_, info_, &size, &exif) != 0)
      read_orientation(std::string("Exif\0\0", 6).append(reinterpret_cast<const char*>(exif), size));
  }

  int most_shrinking() const override { return 1; }
  bool ends_properly() const override { return bytes().ends_with("IEND\xAE\x42\x60\x82"); }

  Pixels decode(int /*shrinking*/, Range /*rows*/, Range /*columns*/, std::optional<double> background) override {
    png_set_expand(png_);
    png_set_scale_16(png_);
    png_set_gray_to_rgb(png_);
    png_set_add_alpha(png_, 0xFF, PNG_FILLER_AFTER);
    const int passes = png_set_interlace_handling(png_);
    png_read_update_info(png_, info_);
    Pixels pixels = room_for({0, height()}, {0, width()});
    for (int64_t row = 0; row < passes * height(); ++row)
      png_read_row(png_, &pixels.bytes[row % height() * width() * Pixels::kBytes], nullptr);
    if (background) blend(pixels, std::lround(*background * 255));
    return pixels;
  }

 private:
  std::string_view unread_;
  png_structp png_ = nullptr;
  png_infop info_ = nullptr;
  // A member, since the constructor may throw.
  std::unique_ptr<Png, void (*)(Png*)> release_{
      this, [](Png* self) { png_destroy_read_struct(&self->png_, &self->info_, nullptr); }};
};

}  // namespace

std::unique_ptr<ImageFile> ImageFile::open(const std::filesystem::path& path) {
  Bytes file = read_or_map_file(path);
  if (file.text().starts_with("\xFF\xD8")) return std::make_unique<Jpeg>(path, std::move(file));
  if (file.text().starts_with("\x89PNG")) return std::make_unique<Png>(path, std::move(file));
  throw InputError("{} is neither JPEG nor PNG; convert or remove it", path.string());
}

void ImageFile::set_size(int64_t width, int64_t height) {
  if (width < 1 || height < 1 || width * height > kMostPixels)
    refuse(fmt::format("it has {} x {} pixels, but may have from 1 to {}", width, height, kMostPixels));
  width_ = width;
  height_ = height;
}

void ImageFile::read_orientation(std::string_view exif) {
  const std::unique_ptr<ExifData, void (*)(ExifData*)> data(exif_data_new(), exif_data_unref);
  if (!data) throw std::bad_alloc();
  exif_data_unset_option(data.get(), EXIF_DATA_OPTION_FOLLOW_SPECIFICATION);
  exif_data_load_data(data.get(), reinterpret_cast<const unsigned char*>(exif.data()), exif.size());
  const ExifEntry* entry = exif_content_get_entry(data->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION);
  if (entry == nullptr || entry->format != EXIF_FORMAT_SHORT || entry->size < 2) return;
  if (const int value = exif_get_short(entry->data, exif_data_get_byte_order(data.get())); value >= 1 && value <= 8)
    orientation_ = value;
}

void ImageFile::refuse(std::string_view why) const { throw InputError("cannot decode {}: {}", name_, why); }

}  // namespace weft::images
