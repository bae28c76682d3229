// The sources whose fields are arrays of numbers: idx, npy, text and random.
#define XXH_INLINE_ALL
#include <absl/strings/match.h>
#include <xxhash.h>

#include <cmath>

#include "common/job/field_error.h"
#include "common/plan_queries.h"
#include "common/text.h"
#include "worker/data/array_files.h"
#include "worker/data/sources.h"

namespace weft {
namespace {

class ArrayReader final : public FieldReader {
 public:
  ArrayReader(Array array, uint64_t memory)
      : array_(std::move(array)), streams_(array_.bytes.view.size() > memory / 2 && !array_.column_major) {}

  void read(int64_t sample, const Manner& manner, std::span<float> out) const override {
    array_.read(sample * std::ssize(out), out, manner.scale);
  }
  void read_ids(int64_t sample, std::span<int32_t> out) const override { array_.read(sample * std::ssize(out), out); }
  void prefetch(int64_t sample) const override {
    if (!streams_) return;
    const size_t bytes = array_.bytes.view.size() / array_.shape[0];
    array_.bytes.prefetch(sample * bytes, bytes);
  }

 private:
  Array array_;
  bool streams_;
};

// Makes a field of an array of [samples, ...], looking at its numbers in the order in which they are stored.
class Survey {
 public:
  Survey(const SourceRequest& request, const char* name, const Array& array, std::string file, int64_t vocabulary = 0)
      : array_(array), stored_(array), file_(std::move(file)), memory_(request.memory) {
    stored_.column_major = false;
    summary_.set_name(name);
    summary_.mutable_shape()->Assign(array.shape.begin() + 1, array.shape.end());
    if (vocabulary > 0) summary_.set_vocabulary(vocabulary);
    if (summary_.name() == "label") return;
    const proto::Data& config = request.job.data();
    if (config.scale() != 1) summary_.set_scale(static_cast<float>(config.scale()));
    if (config.has_padding()) padding_ = static_cast<float>(config.padding());
  }

  void advance_to(int64_t position) {
    std::array<double, 2048> buffer{};
    for (const int64_t end = std::min(position, element_count(array_.shape)); seen_ < end;) {
      const std::span block(buffer.data(), std::min(std::ssize(buffer), end - seen_));
      stored_.read(seen_, block);
      if (holds_news(block)) note(block);
      seen_ += std::ssize(block);
    }
  }

  Field finish() {
    advance_to(kMaxElements);
    return {summary_, std::make_shared<ArrayReader>(array_, memory_)};
  }

 private:
  bool holds_news(std::span<const double> block) const {
    double lowest = block[0];
    double highest = block[0];
    // Zero times a number is zero, unless the number is infinite or NaN.
    double zero = 0;
#pragma omp simd simdlen(8) reduction(min : lowest) reduction(max : highest) reduction(+ : zero)
    for (size_t i = 0; i < block.size(); ++i) {  // NOLINT(modernize-loop-convert): OpenMP's form
      lowest = std::min(lowest, block[i]);
      highest = std::max(highest, block[i]);
      zero += block[i] * 0;
    }
    const auto is_fraction = [](double value) { return value != std::trunc(value); };
    return zero != 0 || !summary_.has_lowest() || lowest < summary_.lowest().value() ||
           highest > summary_.highest().value() ||
           (array_.type >= NumberType::kF16 && !summary_.has_fraction() && std::ranges::any_of(block, is_fraction));
  }

  void note(std::span<const double> block) {
    const int64_t sample_size = element_count(array_.shape) / array_.shape[0];
    for (int64_t i = 0; i < std::ssize(block); ++i) {
      const double value = block[i];
      const auto sample = [&] {
        return array_.column_major ? (seen_ + i) % array_.shape[0] : (seen_ + i) / sample_size;
      };
      const auto cite = [&](plan::DataShape::Example& example) {
        example.set_file(file_);
        example.set_sample(sample());
        example.set_value(value);
      };
      if (!std::isfinite(static_cast<float>(value) * static_cast<float>(summary_.scale()))) {
        throw InputError("{}: number {} of sample {} is NaN or infinite as a 32-bit float", array_.source,
                         array_.column_major ? (seen_ + i) / array_.shape[0] : (seen_ + i) % sample_size, sample());
      }
      if (static_cast<float>(value) == padding_) continue;
      if (!summary_.has_lowest() || value < summary_.lowest().value()) cite(*summary_.mutable_lowest());
      if (!summary_.has_highest() || value > summary_.highest().value()) cite(*summary_.mutable_highest());
      if (!summary_.has_fraction() && value != std::trunc(value)) cite(*summary_.mutable_fraction());
    }
  }

  Array array_, stored_;
  std::string file_;
  uint64_t memory_;
  float padding_ = NAN;
  plan::DataShape::Field summary_;
  int64_t seen_ = 0;
};

// The digest and the surveys go through the file side by side, so that one larger than memory is read once.
std::vector<Field> scan(const SourceRequest& request, const std::string& name, const Array& array,
                        std::vector<Survey> surveys) {
  const std::string form = fmt::format("{} {} {} {}", to_string(array.shape), static_cast<int>(array.type),
                                       array.big_endian, array.column_major);
  XXH3_state_t hash{};
  XXH3_64bits_reset_withSeed(&hash, XXH3_64bits(form.data(), form.size()));
  constexpr size_t kStretchBytes = size_t{1} << 18;
  const std::span bytes = array.bytes.view;
  for (size_t at = 0; at < bytes.size(); at += kStretchBytes) {
    XXH3_64bits_update(&hash, &bytes[at], std::min(kStretchBytes, bytes.size() - at));
    for (Survey& survey : surveys) survey.advance_to(static_cast<int64_t>((at + kStretchBytes) / size_of(array.type)));
  }
  request.note_file(name, XXH3_64bits_digest(&hash));
  std::vector<Field> fields;
  for (Survey& survey : surveys) fields.push_back(survey.finish());
  return fields;
}

// Normal values, or ids if there is a limit.
Field draw_field(const SourceRequest& request, const char* name, Shape shape, int32_t limit,
                 const RandomStream& stream) {
  Array array{"the random data", std::move(shape), limit > 0 ? NumberType::kI32 : NumberType::kF32};
  const auto keep = [&](const auto& numbers) { array.bytes = {std::as_bytes(std::span(*numbers)), numbers}; };
  if (limit == 0) {
    const auto numbers = std::make_shared<std::vector<float>>(element_count(array.shape));
    stream.normal(0, *numbers);
    keep(numbers);
  } else {
    const auto ids = std::make_shared<std::vector<int32_t>>(element_count(array.shape));
    for (int64_t i = 0; i < std::ssize(*ids); ++i) (*ids)[i] = static_cast<int32_t>(stream.below(i, limit));
    keep(ids);
  }
  return Survey(request, name, array, array.source, limit).finish();
}

}  // namespace

Dataset read_arrays(const SourceRequest& request) {
  const bool is_idx = request.source.has_idx();
  const proto::ArrayFiles& files = is_idx ? request.source.idx() : request.source.npy();
  require_field(files, "inputs", "this source", is_idx ? R"("inputs.idx")" : R"("inputs.npy")");
  Dataset data;
  const auto read = [&](const char* setting, const char* name, const std::string& file) {
    return blaming(files, setting, [&] {
      const Array array = is_idx ? read_idx(request.find(file)) : read_npy(request.find(file));
      if (array.shape.empty() || element_count(array.shape) == 0)
        throw InputError("{} holds no samples: its shape is {}", array.source, to_string(array.shape));
      data.fields.push_back(scan(request, file, array, {{request, name, array, file}}).front());
      return array;
    });
  };
  const Array inputs = read("inputs", "data", files.inputs());
  // A plain list of numbers is one feature a sample.
  if (inputs.shape.size() == 1) data.fields[0].summary.add_shape(1);
  request.divide(inputs.shape[0], data);
  if (!files.has_labels()) return data;
  if (const Array labels = read("labels", "label", files.labels()); labels.shape[0] != inputs.shape[0]) {
    throw FieldError(files, "labels", "{} has labels for {}, but {} has {}", labels.source,
                     count_of(labels.shape[0], "sample"), inputs.source, inputs.shape[0]);
  }
  return data;
}

// The inputs and the labels are two views of the tokens, one token apart.
Dataset read_text(const SourceRequest& request) {
  const proto::TextSource& source = request.source.text();
  require_field(source, "path", "text", R"("input.txt")");
  require_field(source, "length", "text", "128");
  check_number(source, "length", 1, 1 << 24);
  return blaming(source, "path", [&] {
    const bool has_ids = absl::EndsWithIgnoreCase(source.path(), ".npy");
    const std::filesystem::path path = request.find(source.path());
    const Array tokens = has_ids ? read_npy(path) : read_text_bytes(path);
    if (tokens.shape.size() != 1)
      throw InputError("{} has the shape {}, but must be one list of ids", tokens.source, to_string(tokens.shape));
    const int views = request.purpose == Purpose::kPredict ? 1 : 2;
    const int64_t windows = (tokens.shape[0] - (views - 1)) / source.length();
    if (windows < 1) {
      throw InputError("{} has {}, but one window of length {} needs {}that length", tokens.source,
                       count_of(tokens.shape[0], "token"), source.length(), views == 2 ? "one more than " : "");
    }
    std::vector<Survey> surveys;
    for (int shift = 0; shift < views; ++shift) {
      Array view = tokens;
      view.shape = {windows, source.length()};
      view.column_major = false;
      view.bytes.view =
          tokens.bytes.view.subspan(shift * size_of(tokens.type), element_count(view.shape) * size_of(tokens.type));
      surveys.emplace_back(request, shift == 0 ? "data" : "label", view, source.path(), has_ids ? 0 : 256);
    }
    Dataset data{.fields = scan(request, source.path(), tokens, surveys), .is_text = true};
    request.divide(windows, data);
    return data;
  });
}

Dataset draw_random(const SourceRequest& request) {
  const proto::Job& job = request.job;
  const proto::RandomSource& source = request.source.random();
  require_field(source, "shape", "random", "[784]");
  for (const char* field : {"shape", "classes", "label_shape", "samples", "vocabulary"})
    check_number(source, field, 1, kMaxElements);
  constexpr int64_t kMostNumbers = int64_t{1} << 30;
  constexpr int64_t kDefaultBatches = 64;
  constexpr int64_t kDefaultNumbers = int64_t{16} << 20;
  const int64_t batches_that_fit = kDefaultNumbers / element_count(to_shape(source.shape())) / job.batch_size();
  const int64_t samples = source.has_samples()
                              ? source.samples()
                              : job.batch_size() * std::clamp<int64_t>(batches_that_fit, 1, kDefaultBatches);
  const Shape inputs = with_batch(samples, to_shape(source.shape()));
  const Shape labels = with_batch(samples, to_shape(source.label_shape()));
  if (std::max(inputs.size(), labels.size()) > kMaxRank ||
      element_count(inputs) + element_count(labels) > kMostNumbers) {
    throw FieldError(source, "", "random data of shape {} has more than {} dimensions or {} numbers", to_string(inputs),
                     kMaxRank, kMostNumbers);
  }
  const std::string split = request.purpose == Purpose::kTrain ? "train" : "test";
  Dataset data{.fields = {draw_field(request, "data", inputs, source.vocabulary(), {job.seed(), split + " inputs"}),
                          draw_field(request, "label", labels, source.classes(), {job.seed(), split + " labels"})}};
  request.divide(samples, data);
  return data;
}

}  // namespace weft
