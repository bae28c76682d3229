#pragma once

#include "common/random.h"
#include "proto/data.pb.h"
#include "worker/data/images/resample.h"

namespace weft::images {

using Size = std::array<int64_t, 2>;

// Which part of an image becomes a sample, by the rules of torchvision's transforms.
class Framing {
 public:
  // Throws a FieldError for whatever is wrong in the settings.
  static void check(const proto::ImageSource& config);

  // `plain` is the samples' size if the settings give none.
  Framing(const proto::ImageSource& config, Size plain);

  Size size() const { return size_; }
  // Why an image of this size cannot be framed, if so.
  std::optional<std::string> fault_in(Size image) const;
  // Down and across. The random choices depend on the stream and the sample alone.
  std::array<Axis, 2> frame(Size image, const RandomStream* luck, int64_t sample) const;

 private:
  Size resized(Size image) const;
  std::array<Range, 2> random_part(Size image, const std::function<double()>& draw) const;

  proto::ImageSource config_;
  Size size_;
};

}  // namespace weft::images
