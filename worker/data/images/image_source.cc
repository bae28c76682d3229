// The images source.
#define XXH_INLINE_ALL
#include <xxhash.h>

#include "common/job/field_error.h"
#include "common/storage/file.h"
#include "common/text.h"
#include "worker/data/csv/cells.h"
#include "worker/data/images/folder.h"
#include "worker/data/images/framing.h"
#include "worker/data/preprocessing.h"
#include "worker/data/sources.h"
#include "worker/data/spread.h"

namespace weft {
namespace {

using namespace images;

void check_fit(const Framing& framing, const ImageFile& image, const std::filesystem::path& path) {
  if (const auto fault = framing.fault_in(upright_size(image))) throw InputError("{} {}", path.string(), *fault);
}

class PixelReader final : public FieldReader {
 public:
  PixelReader(std::shared_ptr<const Listing> listing, Framing framing, const Tone& tone)
      : listing_(std::move(listing)), framing_(std::move(framing)), tone_(tone) {}

  void read(int64_t sample, const Manner& manner, std::span<float> out) const override {
    const std::filesystem::path path = listing_->path_of(listing_->images[sample]);
    const std::unique_ptr<ImageFile> image = ImageFile::open(path);
    // It may have been replaced since the start.
    check_fit(framing_, *image, path);
    const auto [down, across] = framing_.frame(upright_size(*image), manner.luck, sample);
    Tone tone = tone_;
    for (int channel = 0; channel < 3; ++channel) {
      tone.gain[channel] *= manner.scale;
      tone.offset[channel] *= manner.scale;
    }
    resample(*image, down, across, tone, out);
  }
  void read_ids(int64_t /*sample*/, std::span<int32_t> /*out*/) const override {
    throw std::logic_error("pixels are no ids");
  }
  bool is_slow() const override { return true; }

 private:
  std::shared_ptr<const Listing> listing_;
  Framing framing_;
  Tone tone_;
};

class ClassReader final : public FieldReader {
 public:
  // `classes` is by folder.
  ClassReader(std::shared_ptr<const Listing> listing, std::vector<int32_t> classes)
      : listing_(std::move(listing)), classes_(std::move(classes)) {}

  void read(int64_t sample, const Manner& /*manner*/, std::span<float> out) const override {
    out[0] = static_cast<float>(class_of(sample));
  }
  void read_ids(int64_t sample, std::span<int32_t> out) const override { out[0] = class_of(sample); }

 private:
  int32_t class_of(int64_t sample) const { return classes_[listing_->images[sample].folder]; }

  std::shared_ptr<const Listing> listing_;
  std::vector<int32_t> classes_;
};

// What another source leaves unset is as in training.
proto::ImageSource settings_of(const SourceRequest& request) {
  const proto::ImageSource& own = request.source.images();
  require_field(own, "path", "images", R"("photos")");
  Framing::check(own);
  check_number(own, "mean", -1e6, 1e6);
  check_number(own, "std", 1e-6, 1e6);
  check_number(own, "background", 0, 1);
  for (const auto& [field, count] : {std::pair("mean", own.mean_size()), {"std", own.std_size()}}) {
    if (count == 2 || count > 3)
      throw FieldError(own, field, "{} takes one number, or one for each of red, green and blue", field);
  }
  const proto::ImageSource& training = request.job.data().train().images();
  proto::ImageSource config = own;
  if (own.resize().empty()) *config.mutable_resize() = training.resize();
  if (own.center_crop().empty()) *config.mutable_center_crop() = training.center_crop();
  if (own.random_resized_crop().empty()) *config.mutable_random_resized_crop() = training.random_resized_crop();
  if (own.mean().empty()) *config.mutable_mean() = training.mean();
  if (own.std().empty()) *config.mutable_std() = training.std();
  if (!own.has_background() && training.has_background()) config.set_background(training.background());
  return config;
}

Tone tone_of(const proto::ImageSource& config) {
  Tone tone{};
  for (int channel = 0; channel < 3; ++channel) {
    const double mean = config.mean().empty() ? 0 : config.mean(channel % config.mean_size());
    const double deviation = config.std().empty() ? 1 : config.std(channel % config.std_size());
    tone.gain[channel] = static_cast<float>(1 / (255 * deviation));
    tone.offset[channel] = static_cast<float>(-mean / deviation);
  }
  if (config.has_background()) tone.background = config.background();
  return tone;
}

// Checks each image's header and end. The digest takes in only those, since reading all would take as long as an epoch.
uint64_t inspect(const Listing& listing, const Framing& framing) {
  constexpr size_t kEndBytes = 4096;
  std::vector<uint64_t> digests(listing.images.size());
  spread_over_cores(std::ssize(digests), [&](int64_t index) {
    const std::filesystem::path path = listing.path_of(listing.images[index]);
    const std::unique_ptr<ImageFile> image = ImageFile::open(path);
    check_fit(framing, *image, path);
    if (!image->ends_properly()) image->decode(1, {0, image->height()}, {0, image->width()}, std::nullopt);
    const std::string_view bytes = image->bytes();
    digests[index] = bytes.size();
    for (const std::string_view part : {std::string_view(listing.images[index].name), bytes.substr(0, kEndBytes),
                                        bytes.substr(bytes.size() - std::min(bytes.size(), kEndBytes))})
      digests[index] = XXH3_64bits_withSeed(part.data(), part.size(), digests[index]);
  });
  return XXH3_64bits(digests.data(), digests.size() * sizeof(uint64_t));
}

// A folder's own time does not change when one of its files is overwritten.
uint64_t version_of(const Listing& listing) {
  std::vector<uint64_t> versions(listing.images.size());
  spread_over_cores(std::ssize(versions), [&](int64_t index) {
    versions[index] = std::hash<std::string>()(file_version(listing.path_of(listing.images[index])));
  });
  return XXH3_64bits(versions.data(), versions.size() * sizeof(uint64_t));
}

// By folder. Images beside the folders have no class, and are dropped.
std::vector<int32_t> find_classes(Listing& listing, const SourceRequest& request) {
  std::erase_if(listing.images, [](const Listing::Image& image) { return image.folder < 0; });
  if (listing.images.empty())
    throw InputError("{} must hold a folder of images for each class, but has none", listing.root.string());
  if (request.purpose == Purpose::kTrain) {
    for (int32_t folder = 0; folder < std::ssize(listing.folders); ++folder) {
      if (std::ranges::binary_search(listing.images, folder, {}, &Listing::Image::folder)) continue;
      throw InputError("{} holds no images, but would be a class; remove it",
                       (listing.root / listing.folders[folder]).string());
    }
    request.shape.mutable_class_names()->Assign(listing.folders.begin(), listing.folders.end());
  }
  const std::vector<std::string> known(request.shape.class_names().begin(), request.shape.class_names().end());
  std::vector<int32_t> classes;
  for (const std::string& name : listing.folders) {
    auto found = std::ranges::lower_bound(known, name);
    if (found == known.end() || *found != name)
      found = std::ranges::find(known, csv::normal_form(name).value_or(name),
                                [](const auto& other) { return csv::normal_form(other); });
    if (found == known.end())
      throw InputError("{}: the training data has no class {:?}{}", listing.root.string(), name,
                       suggestion(name, known));
    classes.push_back(static_cast<int32_t>(found - known.begin()));
  }
  return classes;
}

Dataset read_folder(const SourceRequest& request, const proto::ImageSource& config) {
  const bool trains = request.purpose == Purpose::kTrain;
  const auto listing = std::make_shared<Listing>(list_images(config.path(), request.find));
  const bool has_labels = request.purpose != Purpose::kPredict && label_use(request.job.net()) != LabelUse::kNone;
  const std::vector<int32_t> classes = has_labels ? find_classes(*listing, request) : std::vector<int32_t>();
  const Framing framing(config, trains ? upright_size(*ImageFile::open(listing->path_of(listing->images[0])))
                                       : Size{request.shape.fields(0).shape(1), request.shape.fields(0).shape(2)});
  const uint64_t version = version_of(*listing);
  request.note_file(config.path(), inspect(*listing, framing));

  const Tone tone = tone_of(config);
  float highest = -INFINITY;
  for (int channel = 0; channel < 3; ++channel)
    highest = std::max(highest, 255 * tone.gain[channel] + tone.offset[channel]);
  const Shape shape{3, framing.size()[0], framing.size()[1]};
  Dataset data{.fields = {{summary_of_numbers("data", shape, config.path(), std::ranges::min(tone.offset), highest),
                           std::make_shared<PixelReader>(listing, framing, tone)}},
               .augments = trains,
               .key_names = {"file"},
               .keys_of = [listing](int64_t sample) -> std::vector<std::string> {
                 const std::string& name = listing->images[sample].name;
                 return {name.empty() ? listing->root.filename().string() : name};
               }};
  data.is_current = [listing, version] { return version_of(*listing) == version; };
  data.fields[0].summary.set_scale(request.job.data().scale());
  if (has_labels) {
    data.fields.emplace_back(summary_of_ids("label", {}, config.path(), request.shape.class_names_size()),
                             std::make_shared<ClassReader>(listing, classes));
  }
  request.divide(std::ssize(listing->images), data);
  if (trains) {
    request.shape.set_preprocessing(preprocessing_text(
        "images", {{"shape", shape}, {"classes", has_labels ? listing->folders : std::vector<std::string>()}}));
  }
  return data;
}

}  // namespace

Dataset read_images(const SourceRequest& request) {
  const proto::ImageSource config = settings_of(request);
  return blaming(request.source.images(), "path", [&] { return read_folder(request, config); });
}

}  // namespace weft
