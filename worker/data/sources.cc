#include "worker/data/sources.h"

#define XXH_INLINE_ALL
#include <absl/strings/match.h>
#include <xxhash.h>

#include <numeric>

#include "common/job/field_error.h"
#include "common/plan_queries.h"
#include "common/random.h"
#include "common/text.h"
#include "worker/data/array_files.h"

namespace weft {
namespace {

void note_file(const std::string& name, const Array& array, plan::DataShape& shape) {
  if (array.shape.empty() || element_count(array.shape) == 0) {
    throw InputError("{} holds no samples: its shape is {}", array.source, to_string(array.shape));
  }
  const std::string form = fmt::format("{} {} {} {}", to_string(array.shape), static_cast<int>(array.type),
                                       array.big_endian, array.column_major);
  plan::DataShape::File& file = *shape.add_files();
  file.set_name(name);
  file.set_digest(
      XXH3_64bits_withSeed(array.bytes.view.data(), array.bytes.view.size(), XXH3_64bits(form.data(), form.size())));
}

void check_finite(const Field& field) {
  if (const auto bad = field.array.find_non_finite(field.scale)) {
    throw InputError("{}: number {} of sample {} is NaN or infinite as a 32-bit float", field.array.source,
                     *bad % field.sample_size(), *bad / field.sample_size());
  }
}

std::vector<Field> read_files(const proto::Source& source, const FindFile& find, float scale, plan::DataShape& shape) {
  const proto::ArrayFiles& files = source.has_idx() ? source.idx() : source.npy();
  require_field(files, "inputs", "this source", source.has_idx() ? R"("inputs.idx")" : R"("inputs.npy")");
  const auto read = [&](const char* setting, const char* name, const std::string& file, float own_scale) {
    return blaming(files, setting, [&] {
      Field field{name, source.has_idx() ? read_idx(find(file)) : read_npy(find(file)), own_scale, file};
      note_file(file, field.array, shape);
      check_finite(field);
      return field;
    });
  };
  std::vector<Field> fields{read("inputs", "data", files.inputs(), scale)};
  // A plain list of numbers is one feature a sample.
  if (fields[0].array.shape.size() == 1) fields[0].array.shape.push_back(1);
  if (!files.has_labels()) return fields;
  fields.push_back(read("labels", "label", files.labels(), 1));
  if (const Array &inputs = fields[0].array, &labels = fields[1].array; labels.shape[0] != inputs.shape[0]) {
    throw FieldError(files, "labels", "{} has labels for {}, but {} has {}", labels.source,
                     count_of(labels.shape[0], "sample"), inputs.source, inputs.shape[0]);
  }
  return fields;
}

// The inputs and the labels are two views of the tokens, one token apart.
std::vector<Field> read_text(const proto::TextSource& source, const FindFile& find, float scale,
                             plan::DataShape& shape) {
  require_field(source, "path", "text", R"("input.txt")");
  require_field(source, "length", "text", "128");
  check_number(source, "length", 1, 1 << 24);
  return blaming(source, "path", [&] {
    const bool has_ids = absl::EndsWithIgnoreCase(source.path(), ".npy");
    const std::filesystem::path path = find(source.path());
    Array tokens = has_ids ? read_npy(path) : read_text_bytes(path);
    if (tokens.shape.size() != 1)
      throw InputError("{} has the shape {}, but must be one list of ids", tokens.source, to_string(tokens.shape));
    const int64_t windows = (tokens.shape[0] - 1) / source.length();
    if (windows < 1) {
      throw InputError("{} has {}, but one window of length {} needs one more than that length", tokens.source,
                       count_of(tokens.shape[0], "token"), source.length());
    }
    note_file(source.path(), tokens, shape);
    tokens.shape = {windows, source.length()};
    tokens.column_major = false;
    std::vector<Field> fields;
    for (const size_t shift : {0, 1}) {
      Field& field = fields.emplace_back(shift == 0 ? "data" : "label", tokens, shift == 0 ? scale : 1, source.path(),
                                         has_ids ? 0 : 256);
      field.array.bytes.view =
          tokens.bytes.view.subspan(shift * size_of(tokens.type), element_count(tokens.shape) * size_of(tokens.type));
      check_finite(field);
    }
    return fields;
  });
}

// Normal values, or ids if there is a limit.
Field draw_field(const char* name, Shape shape, int32_t limit, const RandomStream& stream) {
  const std::string source = "the random data";
  Field field{name, {source, std::move(shape), limit > 0 ? NumberType::kI32 : NumberType::kF32}, 1, source, limit};
  const auto keep = [&](const auto& numbers) { field.array.bytes = {std::as_bytes(std::span(*numbers)), numbers}; };
  if (limit == 0) {
    const auto numbers = std::make_shared<std::vector<float>>(element_count(field.array.shape));
    stream.normal(0, *numbers);
    keep(numbers);
  } else {
    const auto ids = std::make_shared<std::vector<int32_t>>(element_count(field.array.shape));
    for (int64_t i = 0; i < std::ssize(*ids); ++i) (*ids)[i] = static_cast<int32_t>(stream.below(i, limit));
    keep(ids);
  }
  return field;
}

std::vector<Field> draw(const proto::Job& job, const proto::RandomSource& source, const std::string& split,
                        float scale) {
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
  std::vector<Field> fields{draw_field("data", inputs, source.vocabulary(), {job.seed(), split + " inputs"}),
                            draw_field("label", labels, source.classes(), {job.seed(), split + " labels"})};
  fields[0].scale = scale;
  return fields;
}

}  // namespace

Dataset read_source(const proto::Job& job, const proto::Source& source, const std::string& split, const FindFile& find,
                    plan::DataShape& shape) {
  require_choice(source, "kind", split);
  const auto scale = static_cast<float>(job.data().scale());
  Dataset data{.is_text = source.has_text()};
  if (source.has_random()) {
    data.fields = draw(job, source.random(), split, scale);
  } else {
    data.fields =
        source.has_text() ? read_text(source.text(), find, scale, shape) : read_files(source, find, scale, shape);
  }
  if (job.data().has_padding()) data.padding = job.data().padding();
  data.members.resize(data.fields[0].array.shape[0]);
  std::iota(data.members.begin(), data.members.end(), 0);
  return data;
}

}  // namespace weft
