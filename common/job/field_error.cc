#include "common/job/field_error.h"

#include <fmt/ranges.h>
#include <google/protobuf/message.h>

#include <vector>

namespace weft {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

int value_count(const Message& message, const FieldDescriptor* field) {
  const auto* reflection = message.GetReflection();
  return field->is_repeated() ? reflection->FieldSize(message, field) : int{reflection->HasField(message, field)};
}

double number_at(const Message& message, const FieldDescriptor* field, int index) {
  const auto* get = message.GetReflection();
  const bool list = field->is_repeated();
  switch (field->cpp_type()) {
    case FieldDescriptor::CPPTYPE_INT32:
      return list ? get->GetRepeatedInt32(message, field, index) : get->GetInt32(message, field);
    case FieldDescriptor::CPPTYPE_INT64:
      return static_cast<double>(list ? get->GetRepeatedInt64(message, field, index) : get->GetInt64(message, field));
    default:
      return list ? get->GetRepeatedDouble(message, field, index) : get->GetDouble(message, field);
  }
}

}  // namespace

void require_field(const Message& message, std::string_view field, std::string_view owner, std::string_view example) {
  const FieldDescriptor* descriptor = message.GetDescriptor()->FindFieldByName(field);
  if (value_count(message, descriptor) > 0) return;
  throw FieldError(message, field, "{} needs {}, such as {}{} {}", owner, field, field,
                   descriptor->message_type() != nullptr ? "" : ":", example);
}

void require_choice(const Message& message, std::string_view oneof, std::string_view owner) {
  const auto* choice = message.GetDescriptor()->FindOneofByName(oneof);
  if (message.GetReflection()->HasOneof(message, choice)) return;
  std::vector<std::string_view> names(choice->field_count());
  for (int i = 0; i < choice->field_count(); ++i) names[i] = choice->field(i)->name();
  throw FieldError(message, "", "{} needs one of: {}", owner, fmt::join(names, ", "));
}

void check_number(const Message& message, std::string_view field, double lowest, double highest) {
  const FieldDescriptor* descriptor = message.GetDescriptor()->FindFieldByName(field);
  for (int i = 0; i < value_count(message, descriptor); ++i) {
    const double value = number_at(message, descriptor, i);
    if (value >= lowest && value <= highest) continue;
    throw FieldError(message, field, "{} {} {}, but must be {} {}", field, descriptor->is_repeated() ? "has" : "is",
                     value, value > highest ? "at most" : "at least", value > highest ? highest : lowest);
  }
}

}  // namespace weft
