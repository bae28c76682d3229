#include "worker/data/dataset.h"

#include <cmath>

#include "common/job/field_error.h"
#include "common/plan_queries.h"
#include "common/text.h"
#include "worker/data/sample_order.h"
#include "worker/data/sources.h"

namespace weft {
namespace {

Shape sample_shape(const Shape& all) { return {all.begin() + 1, all.end()}; }

// Widens the summary to cover the field's numbers.
void survey(const Field& field, std::optional<double> padding, plan::DataShape::Field& summary) {
  const int64_t count = element_count(field.array.shape);
  const auto skipped = static_cast<float>(padding.value_or(NAN));
  std::array<double, 2048> buffer{};
  for (int64_t first = 0; first < count; first += std::ssize(buffer)) {
    const std::span block(buffer.data(), std::min(std::ssize(buffer), count - first));
    field.array.read(first, block);
    double lowest = block[0];
    double highest = block[0];
#pragma omp simd reduction(min : lowest) reduction(max : highest)
    for (size_t i = 0; i < block.size(); ++i) {  // NOLINT(modernize-loop-convert): OpenMP's form
      lowest = std::min(lowest, block[i]);
      highest = std::max(highest, block[i]);
    }
    const bool seeks_fraction = field.array.type >= NumberType::kF16 && !summary.has_fraction();
    if (summary.has_lowest() && lowest >= summary.lowest().value() && highest <= summary.highest().value() &&
        !seeks_fraction)
      continue;
    for (size_t i = 0; i < block.size(); ++i) {
      const auto note = [&](plan::DataShape::Example& example) {
        example.set_file(field.file);
        example.set_sample((first + static_cast<int64_t>(i)) / field.sample_size());
        example.set_value(block[i]);
      };
      if (static_cast<float>(block[i]) == skipped) continue;
      if (!summary.has_lowest() || block[i] < summary.lowest().value()) note(*summary.mutable_lowest());
      if (!summary.has_highest() || block[i] > summary.highest().value()) note(*summary.mutable_highest());
      if (!summary.has_fraction() && block[i] != std::trunc(block[i])) note(*summary.mutable_fraction());
    }
  }
}

void survey(const Dataset& data, plan::DataShape& shape) {
  for (int i = 0; i < std::ssize(data.fields); ++i) {
    survey(data.fields[i], i == 0 ? data.padding : std::nullopt, *shape.mutable_fields(i));
  }
}

void describe_fields(const Dataset& data, plan::DataShape& shape) {
  for (const Field& field : data.fields) {
    plan::DataShape::Field& summary = *shape.add_fields();
    summary.set_name(field.name);
    summary.mutable_shape()->Assign(field.array.shape.begin() + 1, field.array.shape.end());
    if (field.vocabulary > 0) summary.set_vocabulary(field.vocabulary);
    if (field.scale != 1) summary.set_scale(field.scale);
  }
  if (!data.padding) return;
  plan::DataShape::Field& mask = *shape.add_fields();
  mask.set_name("mask");
  mask.add_shape(data.fields[0].array.shape[1]);
}

void check_alike(const proto::Data& config, const Dataset& train, const Dataset& test) {
  const auto describe = [](const Dataset& data) {
    return to_string(data.fields[0].array.shape) +
           (data.fields.size() > 1 ? " with labels " + to_string(data.fields[1].array.shape) : " without labels");
  };
  if (test.fields.size() != train.fields.size() ||
      sample_shape(test.fields[0].array.shape) != sample_shape(train.fields[0].array.shape) ||
      test.fields.back().sample_size() != train.fields.back().sample_size()) {
    throw FieldError(config, "test", "the test data is {}, but the training data is {}", describe(test),
                     describe(train));
  }
}

Dataset hold_out(const proto::Job& job, Dataset& train) {
  const proto::Holdout& config = job.data().holdout();
  if (job.data().has_test())
    throw FieldError(job.data(), "holdout", "the data has a test source, so it needs no holdout");
  require_field(config, "fraction", "holdout", "0.1");
  check_number(config, "fraction", 0, 1);
  const int64_t held = std::llround(config.fraction() * static_cast<double>(train.samples()));
  if (held == 0 || held == train.samples()) {
    throw FieldError(config, "fraction", "a fraction of {} of {} leaves none to {} on", config.fraction(),
                     count_of(train.samples(), "sample"), held == 0 ? "test" : "train");
  }
  if (!train.is_text && job.data().shuffle()) shuffle(train.members, RandomStream(job.seed(), "holdout"));
  Dataset test = train;
  test.members.erase(test.members.begin(), test.members.end() - held);
  train.members.resize(train.samples() - held);
  for (Dataset* part : {&train, &test}) std::ranges::sort(part->members);
  return test;
}

}  // namespace

int64_t Dataset::sample_size(int field) const {
  return field < std::ssize(fields) ? fields[field].sample_size() : fields[0].array.shape[1];
}

void Dataset::read(int field, int64_t sample, std::span<float> out) const {
  if (field < std::ssize(fields)) return fields[field].array.read(sample * std::ssize(out), out, fields[field].scale);
  const int64_t width = fields[0].sample_size() / std::ssize(out);
  const auto is_real = [&](int64_t first) {
    float value = 0;
    for (int64_t at = first; at < first + width; ++at) {
      fields[0].array.read(at, {&value, 1});
      if (value != static_cast<float>(*padding)) return true;
    }
    return false;
  };
  for (int64_t step = 0; step < std::ssize(out); ++step)
    out[step] = is_real((sample * std::ssize(out) + step) * width) ? 1 : 0;
}

void Dataset::read(int field, int64_t sample, std::span<int32_t> out) const {
  fields[field].array.read(sample * std::ssize(out), out);
}

JobData read_job_data(const proto::Job& job, const FindFile& find) {
  JobData data;
  data.train = read_source(job, job.data().train(), "train", find, data.shape);
  describe_fields(data.train, data.shape);
  survey(data.train, data.shape);
  if (job.data().has_holdout()) {
    data.test = hold_out(job, data.train);
  } else if (job.data().has_test()) {
    data.test = read_source(job, job.data().test(), "test", find, data.shape);
    check_alike(job.data(), data.train, *data.test);
    survey(*data.test, data.shape);
  }
  data.shape.set_train_samples(data.train.samples());
  if (data.test) data.shape.set_test_samples(data.test->samples());
  return data;
}

}  // namespace weft
