#include "common/job/job_difference.h"

#include <fmt/format.h>
#include <google/protobuf/util/message_differencer.h>

namespace weft {

std::optional<std::string> first_difference(const proto::Job& before, const proto::Job& now) {
  // Each keeps other state.
  if (before.cluster().has_local_steps() != now.cluster().has_local_steps())
    return "cluster.local_steps is set in only one";
  std::string report;
  {
    google::protobuf::util::MessageDifferencer differencer;
    const auto ignore = [&](const google::protobuf::Descriptor* message, std::initializer_list<const char*> fields) {
      for (const char* field : fields) differencer.IgnoreField(message->FindFieldByName(field));
    };
    ignore(proto::Job::descriptor(), {"name", "steps", "epochs", "cluster", "checkpoint", "cache", "evaluate", "init"});
    ignore(proto::Layer::descriptor(), {"partition", "workers"});
    ignore(proto::WeightSettings::descriptor(), {"owner"});
    ignore(proto::ArrayFiles::descriptor(), {"inputs", "labels"});
    ignore(proto::TextSource::descriptor(), {"path"});
    ignore(proto::CsvSource::descriptor(), {"path", "delimiter", "decimal", "encoding"});
    ignore(proto::ImageSource::descriptor(), {"path"});
    differencer.set_report_ignores(false);
    differencer.ReportDifferencesToString(&report);
    if (differencer.Compare(before, now)) return std::nullopt;
  }
  // "modified: net.layer[0].dense.units: 2 -> 3"
  return report.substr(0, std::min<size_t>(report.find('\n'), 300));
}

std::optional<std::string> first_difference(const plan::DataShape& before, const plan::DataShape& now) {
  for (int i = 0; i < now.files_size(); ++i) {
    if (i < before.files_size() && before.files(i).digest() == now.files(i).digest()) continue;
    return fmt::format("{} has other contents", now.files(i).name());
  }
  if (before.files_size() > now.files_size()) return fmt::format("{} is gone", before.files(now.files_size()).name());
  return std::nullopt;
}

}  // namespace weft
