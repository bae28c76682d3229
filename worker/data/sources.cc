#include "worker/data/sources.h"

#include <cmath>

#include "common/job/field_error.h"
#include "common/text.h"

namespace weft {
namespace {

LabelUse use_in(const google::protobuf::RepeatedPtrField<proto::Layer>& layers) {
  LabelUse use = LabelUse::kNone;
  for (const proto::Layer& layer : layers) {
    const auto note = [&](bool is_set, const auto& loss, LabelUse own) {
      if (is_set && loss.label() == "label") use = std::max(use, own);
    };
    note(layer.has_softmax_loss(), layer.softmax_loss(), LabelUse::kClasses);
    note(layer.has_nll_loss(), layer.nll_loss(), LabelUse::kClasses);
    note(layer.has_binary_loss(), layer.binary_loss(), LabelUse::kBinary);
    note(layer.has_mse_loss(), layer.mse_loss(), LabelUse::kNumbers);
    use = std::max(use, use_in(layer.sequential().layer()));
  }
  return use;
}

void check_settings(const SourceRequest& request) {
  const proto::Data& data = request.job.data();
  const proto::Source& source = request.source;
  require_choice(source, "kind", request.purpose == Purpose::kTrain ? "train" : "test");
  if (source.has_csv() != data.train().has_csv() || source.has_images() != data.train().has_images())
    throw FieldError(source, "", "a csv or images source must be tested on another of its kind");
  if (data.has_padding() && (source.has_csv() || source.has_images()))
    throw FieldError(data, "padding", "csv and images sources have no padding");
  if (!request.holds_out()) return;
  if (data.has_test()) throw FieldError(data, "holdout", "the data has a test source, so it needs no holdout");
  require_field(data.holdout(), "fraction", "holdout", "0.1");
  check_number(data.holdout(), "fraction", 0, 1);
}

}  // namespace

LabelUse label_use(const proto::Net& net) { return use_in(net.layer()); }

void SourceRequest::note_file(const std::string& name, uint64_t digest) const {
  plan::DataShape::File& file = *shape.add_files();
  file.set_name(name);
  file.set_digest(digest);
}

void SourceRequest::divide(int64_t count, Dataset& data) const {
  data.members = Samples::below(count);
  if (!holds_out()) return;
  const int64_t kept = count - std::llround(job.data().holdout().fraction() * static_cast<double>(count));
  const Samples order =
      !data.is_text && job.data().shuffle() ? data.members.shuffled({job.seed(), "holdout"}) : data.members;
  data.members = order.part({0, kept}).sorted();
  data.held_out = order.part({kept, count}).sorted();
}

void SourceRequest::check_division(const Dataset& data) const {
  if (!holds_out() || (data.samples() > 0 && data.held_out.size() > 0)) return;
  const proto::Holdout& config = job.data().holdout();
  throw FieldError(config, "fraction", "a fraction of {} of {} leaves none to {} on", config.fraction(),
                   count_of(data.samples() + data.held_out.size(), "sample"), data.samples() > 0 ? "test" : "train");
}

Dataset read_source(const SourceRequest& request) {
  check_settings(request);
  const proto::Source& source = request.source;
  Dataset data = source.has_csv()      ? read_table(request)
                 : source.has_images() ? read_images(request)
                 : source.has_text()   ? read_text(request)
                 : source.has_random() ? draw_random(request)
                                       : read_arrays(request);
  request.check_division(data);
  const proto::Data& config = request.job.data();
  if (config.has_padding()) data.padding = config.padding();
  return data;
}

plan::DataShape::Field summary_of_numbers(const std::string& name, const Shape& shape, const std::string& file,
                                          double lowest, double highest) {
  plan::DataShape::Field summary;
  summary.set_name(name);
  summary.mutable_shape()->Assign(shape.begin(), shape.end());
  for (auto* example : {summary.mutable_lowest(), summary.mutable_highest(), summary.mutable_fraction()})
    example->set_file(file);
  summary.mutable_lowest()->set_value(lowest);
  summary.mutable_highest()->set_value(highest);
  return summary;
}

plan::DataShape::Field summary_of_ids(const std::string& name, const Shape& shape, const std::string& file,
                                      int64_t vocabulary) {
  plan::DataShape::Field summary = summary_of_numbers(name, shape, file, 0, static_cast<double>(vocabulary - 1));
  summary.clear_fraction();
  summary.set_vocabulary(vocabulary);
  return summary;
}

}  // namespace weft
