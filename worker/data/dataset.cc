#include "worker/data/dataset.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <cmath>

#include "common/job/field_error.h"
#include "common/plan_queries.h"
#include "common/random.h"
#include "common/text.h"
#include "worker/data/array_files.h"

namespace weft {
namespace {

Shape sample_shape(const Shape& all) { return {all.begin() + 1, all.end()}; }

std::vector<int32_t> read_labels(const Array& array) {
  std::vector<double> numbers(element_count(array.shape));
  array.read(0, numbers);
  std::vector<int32_t> labels;
  labels.reserve(numbers.size());
  for (const double number : numbers) {
    if (number != std::floor(number) || number < -1 || number > std::numeric_limits<int32_t>::max()) {
      throw InputError("{}: sample {} has the label {}, but a label is a class number from 0, or -1 to leave it out",
                       array.source, labels.size() / (numbers.size() / array.shape[0]), number);
    }
    labels.push_back(static_cast<int32_t>(number));
  }
  if (std::ranges::max(labels) < 0) throw InputError("{}: every label is -1, so there is no target", array.source);
  return labels;
}

uint64_t digest_of(const Array& array) {
  const std::string form = fmt::format("{} {} {} {}", to_string(array.shape), static_cast<int>(array.type),
                                       array.big_endian, array.column_major);
  return XXH3_64bits_withSeed(array.bytes.view.data(), array.bytes.view.size(), XXH3_64bits(form.data(), form.size()));
}

Dataset read_files(const proto::Source& source, const FindFile& find, float scale, plan::DataShape& shape) {
  const proto::ArrayFiles& files = source.has_idx() ? source.idx() : source.npy();
  const auto read = [&](const char* field, const std::string& name) {
    require_field(files, field, "this source", fmt::format(R"("{}.{}")", field, source.has_idx() ? "idx" : "npy"));
    return blaming(files, field, [&] {
      Array array = source.has_idx() ? read_idx(find(name)) : read_npy(find(name));
      if (array.shape.empty() || element_count(array.shape) == 0) {
        throw InputError("{} holds no samples: its shape is {}", array.source, to_string(array.shape));
      }
      plan::DataShape::File& file = *shape.add_files();
      file.set_name(name);
      file.set_digest(digest_of(array));
      return array;
    });
  };
  Dataset data{.inputs = read("inputs", files.inputs()), .scale = scale};
  // A plain list of numbers is one feature a sample.
  if (data.inputs.shape.size() == 1) data.inputs.shape.push_back(1);
  if (const auto bad = data.inputs.find_non_finite(scale)) {
    throw FieldError(files, "inputs", "{}: number {} of sample {} is NaN or infinite as a 32-bit float",
                     data.inputs.source, *bad % data.sample_size(), *bad / data.sample_size());
  }
  const Array labels = read("labels", files.labels());
  if (labels.shape[0] != data.samples()) {
    throw FieldError(files, "labels", "{} has labels for {}, but {} has {}", labels.source,
                     count_of(labels.shape[0], "sample"), data.inputs.source, data.samples());
  }
  data.label_shape = labels.shape;
  data.labels = blaming(files, "labels", [&] { return read_labels(labels); });

  return data;
}

Dataset draw(const proto::Job& job, const proto::RandomSource& source, const std::string& split, float scale) {
  require_field(source, "shape", "random", "[784]");
  require_field(source, "classes", "random", "10");
  for (const char* field : {"shape", "classes", "label_shape", "samples"}) check_number(source, field, 1, kMaxElements);
  constexpr int64_t kMostNumbers = int64_t{1} << 30;
  constexpr int64_t kDefaultBatches = 64;
  constexpr int64_t kDefaultNumbers = int64_t{16} << 20;
  const int64_t batches_that_fit = kDefaultNumbers / element_count(to_shape(source.shape())) / job.batch_size();
  const int64_t samples = source.has_samples()
                              ? source.samples()
                              : job.batch_size() * std::clamp<int64_t>(batches_that_fit, 1, kDefaultBatches);
  Dataset data{.inputs = {.source = "the random data", .shape = with_batch(samples, to_shape(source.shape()))},
               .scale = scale,
               .label_shape = with_batch(samples, to_shape(source.label_shape()))};
  if (std::max(data.inputs.shape.size(), data.label_shape.size()) > kMaxRank ||
      (element_count(data.inputs.shape) + element_count(data.label_shape)) > kMostNumbers) {
    throw FieldError(source, "", "random data of shape {} has more than {} dimensions or {} numbers",
                     to_string(data.inputs.shape), kMaxRank, kMostNumbers);
  }

  const auto numbers = std::make_shared<std::vector<float>>(element_count(data.inputs.shape));
  RandomStream(job.seed(), split + " inputs").normal(0, *numbers);
  data.inputs.bytes = {std::as_bytes(std::span(*numbers)), numbers};
  const RandomStream classes(job.seed(), split + " labels");
  data.labels.resize(element_count(data.label_shape));
  for (int64_t i = 0; i < std::ssize(data.labels); ++i) {
    data.labels[i] = static_cast<int32_t>(classes.below(i, source.classes()));
  }
  return data;
}

void note_highest_label(const Dataset& data, const std::string& file, plan::DataShape& shape) {
  const auto highest = std::ranges::max_element(data.labels);
  if (shape.has_highest_label() && shape.highest_label().value() >= *highest) return;
  shape.mutable_highest_label()->set_file(file);
  shape.mutable_highest_label()->set_sample((highest - data.labels.begin()) / data.labels_per_sample());
  shape.mutable_highest_label()->set_value(*highest);
}

}  // namespace

JobData read_job_data(const proto::Job& job, const FindFile& find) {
  JobData data;
  plan::DataShape& shape = data.shape;
  const auto read = [&](const proto::Source& source, const std::string& split) {
    require_choice(source, "kind", split);
    const auto scale = static_cast<float>(job.data().scale());
    Dataset samples =
        source.has_random() ? draw(job, source.random(), split, scale) : read_files(source, find, scale, shape);
    note_highest_label(samples, source.has_random() ? samples.inputs.source : shape.files().rbegin()->name(), shape);
    return samples;
  };
  const Dataset& train = data.train = read(job.data().train(), "train");
  shape.mutable_input_shape()->Assign(train.inputs.shape.begin() + 1, train.inputs.shape.end());
  shape.mutable_label_shape()->Assign(train.label_shape.begin() + 1, train.label_shape.end());
  shape.set_train_samples(train.samples());
  if (!job.data().has_test()) return data;

  const Dataset& test = data.test.emplace(read(job.data().test(), "test"));
  if (sample_shape(test.inputs.shape) != sample_shape(train.inputs.shape) ||
      test.labels_per_sample() != train.labels_per_sample()) {
    throw FieldError(job.data(), "test",
                     "the test data is {} with labels {}, but the training data is {} with labels {}",
                     to_string(test.inputs.shape), to_string(test.label_shape), to_string(train.inputs.shape),
                     to_string(train.label_shape));
  }
  shape.set_test_samples(test.samples());
  return data;
}

void check_same_data(const plan::DataShape& own, const plan::DataShape& planned) {
  for (int i = 0; i < own.files_size(); ++i) {
    if (own.files(i).digest() == planned.files().at(i).digest()) continue;
    throw InputError("its {} differs from the one that the job was planned on; every worker needs the same data",
                     own.files(i).name());
  }
}

}  // namespace weft
