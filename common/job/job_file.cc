#include "common/job/job_file.h"

#include <absl/strings/ascii.h>

#include "common/job/job_parser.h"
#include "common/storage/file.h"
#include "common/text.h"

namespace weft {
namespace {

namespace protobuf = google::protobuf;
using Positions = protobuf::TextFormat::ParseInfoTree;

constexpr size_t kMaxJobBytes = 16'000'000;

// Merges a parsed job into the one being built, and notes where each field came from.
class Merger {
 public:
  Merger(JobFile::Origins& origins, std::string source) : origins_(origins), source_(std::move(source)) {}

  // Forms that have no `positions` are located by their `path` of field names.
  void merge(protobuf::Message& to, protobuf::Message& from, const Positions* positions, const std::string& path) {
    std::vector<const protobuf::FieldDescriptor*> fields;
    from.GetReflection()->ListFields(from, &fields);
    for (const auto* field : fields) {
      const std::string field_path = fmt::format("{}{}{}", path, path.empty() ? "" : ".", field->name());
      origins_[{&to, std::string(field->name())}] = origin(positions, field, field->is_repeated() ? 0 : -1, field_path);
      if (field->message_type() == nullptr) {
        to.GetReflection()->SwapFields(&to, &from, {field});
      } else if (field->is_repeated()) {
        merge_list(to, from, field, positions, field_path);
      } else {
        merge_child(*to.GetReflection()->MutableMessage(&to, field),
                    *from.GetReflection()->MutableMessage(&from, field), field, -1, positions, field_path);
      }
    }
  }

 private:
  std::string origin(const Positions* positions, const protobuf::FieldDescriptor* field, int index,
                     const std::string& path) const {
    if (positions == nullptr) return fmt::format("{}: {}", source_, path);
    auto at = index < 0 ? positions->GetFieldLocation(field) : positions->GetFieldLocation(field, index);
    // A list written as [a, b] has one position for all its entries.
    if (!at.ok()) at = positions->GetFieldLocation(field, 0);
    return at.ok() ? fmt::format("{}:{}:{}", source_, at->full.start.line + 1, at->full.start.column + 1) : source_;
  }

  void merge_child(protobuf::Message& to, protobuf::Message& from, const protobuf::FieldDescriptor* field, int index,
                   const Positions* positions, const std::string& path) {
    origins_[{&to, ""}] = origin(positions, field, index, path);
    merge(to, from, positions != nullptr ? positions->GetTreeForNested(field, index) : nullptr, path);
  }

  void merge_list(protobuf::Message& to, protobuf::Message& from, const protobuf::FieldDescriptor* field,
                  const Positions* positions, const std::string& path) {
    const protobuf::Reflection* reflection = to.GetReflection();
    const int count = reflection->FieldSize(from, field);
    std::vector<protobuf::Message*> targets(count, nullptr);
    if (field->message_type() == proto::Layer::descriptor()) targets = namesakes(to, from, field, positions);
    if (count > 0 && targets.front() == nullptr) reflection->ClearField(&to, field);
    for (int i = 0; i < count; ++i) {
      merge_child(targets[i] != nullptr ? *targets[i] : *reflection->AddMessage(&to, field),
                  *reflection->MutableRepeatedMessage(&from, field, i), field, i, positions,
                  fmt::format("{}[{}]", path, i));
    }
  }

  // For each new layer, the old layer of its name. All are null if the new layers are a whole list of their own,
  // which is so if there are several, all with a type, and either one has no name or none has a namesake.
  std::vector<protobuf::Message*> namesakes(protobuf::Message& to, const protobuf::Message& from,
                                            const protobuf::FieldDescriptor* field, const Positions* positions) const {
    const protobuf::Reflection* reflection = to.GetReflection();
    std::vector<std::string> old_names;
    for (const proto::Layer& layer : reflection->GetRepeatedFieldRef<proto::Layer>(to, field)) {
      old_names.push_back(layer.name());
    }
    const auto layers = reflection->GetRepeatedFieldRef<proto::Layer>(from, field);
    std::vector<protobuf::Message*> found(layers.size(), nullptr);
    int stranger = -1;
    bool all_typed = true;
    bool all_named = true;
    for (int i = 0; i < layers.size() && !old_names.empty(); ++i) {
      const proto::Layer& layer = layers.Get(i, nullptr);
      const auto old = layer.name().empty() ? old_names.end() : std::ranges::find(old_names, layer.name());
      all_typed = all_typed && layer.type_case() != proto::Layer::TYPE_NOT_SET;
      all_named = all_named && !layer.name().empty();
      if (old != old_names.end()) {
        found[i] = reflection->MutableRepeatedMessage(&to, field, static_cast<int>(old - old_names.begin()));
      } else if (stranger < 0) {
        stranger = i;
      }
    }
    if (stranger < 0) return found;
    std::vector<protobuf::Message*> none(found.size(), nullptr);
    if (layers.size() > 1 && all_typed && (!all_named || found == none)) return none;
    const std::string& name = layers.Get(stranger, nullptr).name();
    throw InputError("{}: the job has no layer named \"{}\" to change{}", origin(positions, field, stranger, ""), name,
                     suggestion(name, old_names));
  }

  JobFile::Origins& origins_;
  std::string source_;
};

}  // namespace

JobFile::JobFile(const std::string& origin) { origins_[{job_.get(), ""}] = origin; }

JobFile JobFile::read(const std::filesystem::path& path) {
  const std::string bytes = read_small_file(path, kMaxJobBytes);
  const std::string extension = absl::AsciiStrToLower(path.extension().string());
  const bool is_text = extension != ".pb" && extension != ".json";
  JobFile file = is_text ? from_text(bytes, path) : JobFile(path);
  if (!is_text) {
    proto::Job parsed = extension == ".pb" ? parse_binary_job(bytes, path) : parse_json_job(bytes, path);
    Merger(file.origins_, path).merge(*file.job_, parsed, nullptr, "");
  }
  if (!file.job_->has_name()) file.job_->set_name(path.stem().string());
  return file;
}

JobFile JobFile::from_text(const std::string& text, const std::string& source) {
  JobFile file(source + ":1:1");
  file.set(text, source);
  return file;
}

void JobFile::set(const std::string& text, const std::string& source) {
  Positions positions;
  proto::Job parsed;
  parse_text(text, source, parsed, &positions);
  Merger(origins_, source).merge(*job_, parsed, &positions, "");
}

std::string JobFile::origin_of(const FieldError& error) const {
  for (const auto& key : {std::pair(error.message(), error.field()), std::pair(error.message(), std::string())}) {
    if (const auto found = origins_.find(key); found != origins_.end()) return found->second;
  }
  return origins_.at({job_.get(), ""});
}

}  // namespace weft
