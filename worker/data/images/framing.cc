#include "worker/data/images/framing.h"

#include <cmath>

#include "common/job/field_error.h"

namespace weft::images {
namespace {

constexpr int kLongestSide = 16384;
constexpr double kWidestCrop = 4.0 / 3;
constexpr int kCropAttempts = 10;
constexpr int64_t kDrawsPerSample = 64;

Size size_in(const google::protobuf::RepeatedField<int64_t>& sides) { return {sides[0], sides[sides.size() - 1]}; }

// The samples' size, if the settings give one.
std::optional<Size> size_of(const proto::ImageSource& config) {
  for (const auto* sides : {&config.center_crop(), &config.random_resized_crop(), &config.resize()}) {
    if (!sides->empty()) return size_in(*sides);
  }
  return std::nullopt;
}

int64_t rounded(double value) { return std::llrint(value); }

}  // namespace

void Framing::check(const proto::ImageSource& config) {
  for (const auto& [field, count] : {std::pair("resize", config.resize_size()),
                                     {"center_crop", config.center_crop_size()},
                                     {"random_resized_crop", config.random_resized_crop_size()}}) {
    check_number(config, field, 1, kLongestSide);
    if (count > 2) throw FieldError(config, field, "{} takes one number, or the height and the width", field);
  }
  check_number(config, "least_crop_area", 0, 1);
  if (!config.random_resized_crop().empty() && size_in(config.random_resized_crop()) != size_of(config))
    throw FieldError(config, "center_crop", "center_crop and random_resized_crop must give samples of one size");
  if (config.resize().empty()) return;
  const Size crop = *size_of(config);
  if (const Size whole = size_in(config.resize());
      config.resize_size() == 2 ? whole[0] < crop[0] || whole[1] < crop[1] : whole[0] < std::min(crop[0], crop[1]))
    throw FieldError(config, "resize", "resize would leave the images smaller than their crop of {} x {}", crop[0],
                     crop[1]);
}

Framing::Framing(const proto::ImageSource& config, Size plain)
    : config_(config), size_(size_of(config).value_or(plain)) {}

Size Framing::resized(Size image) const {
  if (config_.resize_size() == 2) return size_in(config_.resize());
  if (config_.resize_size() == 1) {
    const int64_t shorter = std::min(image[0], image[1]);
    return {config_.resize(0) * image[0] / shorter, config_.resize(0) * image[1] / shorter};
  }
  if (config_.random_resized_crop().empty()) return image;
  // Just large enough for the crop.
  const int tight = size_[0] * image[1] > size_[1] * image[0] ? 0 : 1;
  return {size_[tight] * image[0] / image[tight], size_[tight] * image[1] / image[tight]};
}

std::optional<std::string> Framing::fault_in(Size image) const {
  const Size whole = resized(image);
  if (size_of(config_) ? whole[0] >= size_[0] && whole[1] >= size_[1] : image == size_) return std::nullopt;
  return fmt::format("is {} high and {} wide, but the samples are {} by {}; set {}resize", image[0], image[1], size_[0],
                     size_[1], config_.resize().empty() ? "" : "a larger ");
}

std::array<Range, 2> Framing::random_part(Size image, const std::function<double()>& draw) const {
  const auto height = static_cast<double>(image[0]);
  const auto width = static_cast<double>(image[1]);
  for (int attempt = 0; attempt < kCropAttempts; ++attempt) {
    const double area = height * width * std::lerp(config_.least_crop_area(), 1.0, draw());
    const double aspect = std::pow(kWidestCrop, 2 * draw() - 1);
    const Size part{rounded(std::sqrt(area / aspect)), rounded(std::sqrt(area * aspect))};
    if (part[0] < 1 || part[1] < 1 || part[0] > image[0] || part[1] > image[1]) continue;
    const auto place = [&](int dim) {
      const auto begin = static_cast<int64_t>(draw() * static_cast<double>(image[dim] - part[dim] + 1));
      return Range{begin, begin + part[dim]};
    };
    return {place(0), place(1)};
  }
  const auto middle = [&](int dim, double other_side) {
    const int64_t size = std::min(image[dim], rounded(other_side * kWidestCrop));
    return Range{(image[dim] - size) / 2, (image[dim] - size) / 2 + size};
  };
  return {middle(0, width), middle(1, height)};
}

std::array<Axis, 2> Framing::frame(Size image, const RandomStream* luck, int64_t sample) const {
  int64_t drawn = sample * kDrawsPerSample;
  const auto draw = [&] { return std::ldexp(static_cast<double>(luck->below(drawn++, uint64_t{1} << 30U)), -30); };
  const auto ratio = [](int64_t a, int64_t b) { return static_cast<double>(a) / static_cast<double>(b); };
  const bool flips = luck != nullptr && config_.flip() && draw() < 0.5;
  std::array<Axis, 2> axes{};
  if (luck != nullptr && !config_.random_resized_crop().empty()) {
    const std::array<Range, 2> part = random_part(image, draw);
    for (const int dim : {0, 1})
      axes[dim] = {size_[dim], static_cast<double>(part[dim].begin), ratio(part[dim].size(), size_[dim]), part[dim]};
  } else {
    const Size whole = resized(image);
    for (const int dim : {0, 1}) {
      const double step = ratio(image[dim], whole[dim]);
      axes[dim] = {size_[dim], std::rint(ratio(whole[dim] - size_[dim], 2)) * step, step, {0, image[dim]}};
    }
  }
  if (flips) axes[1] = axes[1].reversed();
  return axes;
}

}  // namespace weft::images
