#include "worker/data/dataset.h"

#include "common/job/field_error.h"
#include "common/plan_queries.h"
#include "worker/data/sources.h"

namespace weft {
namespace {

void describe_fields(const Dataset& data, plan::DataShape& shape) {
  for (const Field& field : data.fields) *shape.add_fields() = field.summary;
  if (!data.padding) return;
  plan::DataShape::Field& mask = *shape.add_fields();
  mask.set_name("mask");
  mask.add_shape(data.fields[0].summary.shape(0));
}

}  // namespace

int64_t Dataset::sample_size(int field) const {
  return field < std::ssize(fields) ? element_count(to_shape(fields[field].summary.shape()))
                                    : fields[0].summary.shape(0);
}

void Dataset::read(int field, int64_t sample, std::span<float> out, const RandomStream* luck) const {
  if (field < std::ssize(fields))
    return fields[field].reader->read(sample, {static_cast<float>(fields[field].summary.scale()), luck}, out);
  std::vector<float> inputs(sample_size(0));
  fields[0].reader->read(sample, {}, inputs);
  const size_t width = inputs.size() / out.size();
  const auto is_real = [&](float value) { return value != static_cast<float>(*padding); };
  for (size_t step = 0; step < out.size(); ++step)
    out[step] = std::ranges::any_of(std::span(inputs).subspan(step * width, width), is_real) ? 1 : 0;
}

void widen(plan::DataShape& shape, const Dataset& data) {
  for (int i = 0; i < std::ssize(data.fields); ++i) {
    const plan::DataShape::Field& more = data.fields[i].summary;
    if (i == shape.fields_size() || shape.fields(i).name() != more.name())
      throw InputError("this data has labels, but the training data has none");
    plan::DataShape::Field& summary = *shape.mutable_fields(i);
    const Shape given = to_shape(more.shape());
    const Shape known = to_shape(summary.shape());
    // Labels saved as a column are as good as a list.
    if (more.name() == "label" ? element_count(given) != element_count(known) : given != known) {
      throw InputError(R"(each sample's "{}" is {} here, but {} in the training data)", more.name(), to_string(given),
                       to_string(known));
    }
    if (more.has_lowest() && (!summary.has_lowest() || more.lowest().value() < summary.lowest().value()))
      *summary.mutable_lowest() = more.lowest();
    if (more.has_highest() && (!summary.has_highest() || more.highest().value() > summary.highest().value()))
      *summary.mutable_highest() = more.highest();
    if (more.has_fraction() && !summary.has_fraction()) *summary.mutable_fraction() = more.fraction();
  }
}

JobData read_job_data(const proto::Job& job, const FindFile& find, uint64_t memory) {
  const proto::Data& config = job.data();
  JobData data;
  data.train = read_source({job, config.train(), Purpose::kTrain, find, data.shape, memory});
  describe_fields(data.train, data.shape);
  if (config.has_holdout()) {
    data.test = data.train;
    data.test->members = data.train.held_out;
    data.test->augments = false;
  } else if (config.has_test()) {
    data.test = read_source({job, config.test(), Purpose::kTest, find, data.shape, memory});
    blaming(config, "test", [&] { widen(data.shape, *data.test); });
    if (data.test->fields.size() < data.train.fields.size())
      throw FieldError(config, "test", "the training data has labels, but the test data has none");
  }
  data.shape.set_train_samples(data.train.samples());
  if (data.test) data.shape.set_test_samples(data.test->samples());
  return data;
}

}  // namespace weft
