#include "common/job/job_parser.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>

#include <fmt/ranges.h>
#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/json/json.h>

#include <regex>

#include "common/error.h"
#include "common/storage/file.h"
#include "common/text.h"

namespace weft {
namespace {

namespace protobuf = google::protobuf;

// The text parser's default is no limit. This is the binary and JSON parsers'.
constexpr int kMaxMessageDepth = 100;

std::string choose_from(const std::string& given, const std::vector<std::string>& names) {
  const std::string close = suggestion(given, names);
  if (names.empty()) return "; it takes no settings";
  return close.empty() ? fmt::format("; the choices are: {}", fmt::join(names, ", ")) : close;
}

std::string describe_unknown_field(const std::string& type, const std::string& given) {
  const auto* descriptor = protobuf::DescriptorPool::generated_pool()->FindMessageTypeByName(type);
  std::vector<std::string> names(descriptor->field_count());
  for (int i = 0; i < descriptor->field_count(); ++i) names[i] = descriptor->field(i)->name();
  return fmt::format("{} has no field \"{}\"{}", descriptor->name(), given, choose_from(given, names));
}

// The values of every enum field with this name, in this message or below it.
void collect_enum_values(const protobuf::Descriptor* message, const std::string& field_name,
                         std::vector<const protobuf::Descriptor*>& seen, std::vector<std::string>& values) {
  if (std::ranges::contains(seen, message)) return;
  seen.push_back(message);
  for (int i = 0; i < message->field_count(); ++i) {
    const protobuf::FieldDescriptor* field = message->field(i);
    if (field->message_type() != nullptr) collect_enum_values(field->message_type(), field_name, seen, values);
    if (field->enum_type() == nullptr || field->name() != field_name) continue;
    for (int v = 0; v < field->enum_type()->value_count(); ++v)
      values.emplace_back(field->enum_type()->value(v)->name());
  }
}

std::string describe_unknown_value(const protobuf::Descriptor* root, const std::string& field,
                                   const std::string& given) {
  std::vector<const protobuf::Descriptor*> seen;
  std::vector<std::string> values;
  collect_enum_values(root, field, seen, values);
  return fmt::format("{} cannot be {}{}", field, given, choose_from(given, values));
}

// The JSON parser gives neither the field nor the place, so this looks for an enum field that has the value.
void refuse_json_value(std::string_view text, const std::string& source, const std::string& given) {
  const std::string quoted = '"' + given + '"';
  for (size_t at = text.find(quoted); at != std::string_view::npos; at = text.find(quoted, at + 1)) {
    std::string_view key = absl::StripTrailingAsciiWhitespace(text.substr(0, at));
    if (!key.ends_with(':')) continue;
    key = key.substr(0, key.rfind('"'));
    const std::string problem =
        describe_unknown_value(proto::Job::descriptor(), std::string(key.substr(key.rfind('"') + 1)), given);
    if (problem.ends_with(choose_from(given, {}))) continue;
    throw InputError("{}:{}:{}: {}", source, std::ranges::count(text.substr(0, at), '\n') + 1,
                     at - text.rfind('\n', at), problem);
  }
}

// Keeps the text parser's first complaint, with a suggestion where a name is unknown.
class FirstError final : public protobuf::io::ErrorCollector {
 public:
  FirstError(std::string_view text, const protobuf::Descriptor* root) : text_(text), root_(root) {}

  void RecordError(int line, int column, absl::string_view complaint) override {
    if (!message_.empty()) return;
    line_ = std::max(line, 0);
    column_ = column;
    // The complaint quotes a token of any length, and std::regex recurses on each character.
    message_ = complaint.substr(0, 400);
    std::smatch match;
    if (std::regex_search(message_, match, std::regex(R"re(^Message type "([\w.]+)" has no field named "(\w+)")re"))) {
      point_at(match[2]);
      message_ = describe_unknown_field(match[1], match[2]);
    } else if (std::regex_search(message_, match, std::regex(R"re(enumeration value of "(.*)" for field "(\w+)")re"))) {
      point_at(match[1]);
      message_ = describe_unknown_value(root_, match[2], match[1]);
    } else if (message_.starts_with("Interpreting non ascii") || message_.starts_with("Invalid control")) {
      message_ = "this character cannot stand here; save the file as UTF-8 text, with plain spaces and \"quotes\"";
    }
  }

  [[noreturn]] void raise(const std::string& source) const {
    throw InputError("{}:{}:{}: {}", source, line_ + 1, column_ + 1, message_);
  }

 private:
  // The parser blames the token after the unknown name, which may be on a later line.
  void point_at(const std::string& name) {
    const std::vector<std::string_view> lines = absl::StrSplit(text_, '\n');
    for (int line = std::min(line_, static_cast<int>(lines.size()) - 1); line >= 0; --line) {
      const size_t found = lines[line].rfind(name, line == line_ ? std::max(column_ - 1, 0) : std::string_view::npos);
      if (found == std::string_view::npos) continue;
      line_ = line;
      column_ = static_cast<int>(found);
      return;
    }
  }

  std::string_view text_;
  const protobuf::Descriptor* root_;
  std::string message_;
  int line_ = 0;
  int column_ = 0;
};

void refuse_unknown_fields(const protobuf::Message& message, const std::string& source) {
  const protobuf::Reflection* reflection = message.GetReflection();
  if (const auto& unknown = reflection->GetUnknownFields(message); !unknown.empty()) {
    throw InputError("{}: field {} of {} is unknown to this version of Weft, or holds a value that is", source,
                     unknown.field(0).number(), message.GetDescriptor()->name());
  }
  std::vector<const protobuf::FieldDescriptor*> fields;
  reflection->ListFields(message, &fields);
  for (const auto* field : fields) {
    if (field->message_type() == nullptr) continue;
    if (!field->is_repeated()) refuse_unknown_fields(reflection->GetMessage(message, field), source);
    for (int i = 0; field->is_repeated() && i < reflection->FieldSize(message, field); ++i) {
      refuse_unknown_fields(reflection->GetRepeatedMessage(message, field, i), source);
    }
  }
}

}  // namespace

void parse_text(const std::string& text, const std::string& source, protobuf::Message& message,
                protobuf::TextFormat::ParseInfoTree* positions) {
  // A comment runs to the next "\n", so with old Mac line ends it would swallow the rest of the job.
  const std::string lines = absl::StrReplaceAll(without_byte_order_mark(text), {{"\r\n", "\n"}, {"\r", "\n"}});
  FirstError error(lines, message.GetDescriptor());
  protobuf::TextFormat::Parser parser;
  parser.RecordErrorsTo(&error);
  parser.WriteLocationsTo(positions);
  parser.SetRecursionLimit(kMaxMessageDepth);
  if (!parser.ParseFromString(lines, &message)) error.raise(source);
}

proto::Job parse_json_job(const std::string& text, const std::string& source) {
  proto::Job job;
  const absl::Status status = protobuf::json::JsonStringToMessage(without_byte_order_mark(text), &job);
  if (status.ok()) return job;
  // protobuf varies the spaces in its messages on purpose.
  std::string message(status.message().substr(0, 2000));
  absl::RemoveExtraAsciiWhitespace(&message);
  std::smatch where;
  if (std::regex_search(message, where, std::regex("unknown enum value: '(.*)'")))
    refuse_json_value(text, source, where[1]);
  if (!std::regex_search(message, where, std::regex(R"(in ([\w.]+).*near (\d+) ?: ?(\d+) \(offset \d+\): (.*))"))) {
    throw InputError("{}: {}", source, message);
  }
  std::string problem = where[4];
  std::smatch field;
  std::smatch type;
  const std::string path = message.substr(0, where.position(2));
  if (std::regex_search(problem, field, std::regex("no such field: '(.*)'"))) {
    const bool nested = std::regex_search(path, type, std::regex(R"(.*message (weft\.[\w.]+))"));
    problem = describe_unknown_field(nested ? type.str(1) : where.str(1), field[1]);
  }
  throw InputError("{}:{}:{}: {}", source, where.str(2), where.str(3), problem);
}

proto::Job parse_binary_job(const std::string& bytes, const std::string& source) {
  proto::Job job;
  if (!job.ParseFromString(bytes)) {
    throw InputError("{}: this is not a binary job, or it is cut short; name a text job .pbtxt", source);
  }
  refuse_unknown_fields(job, source);
  return job;
}

}  // namespace weft
