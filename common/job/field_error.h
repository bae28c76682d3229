#pragma once

#include <limits>
#include <string>
#include <string_view>

#include "common/error.h"

namespace google::protobuf {
class Message;
}

namespace weft {

// A mistake in one field of a job. Whoever holds the JobFile turns it into a message with file, line and column.
class FieldError : public InputError {
 public:
  // With an empty `field`, or one that is not set, the message as a whole is blamed.
  template <class... Args>
  FieldError(const google::protobuf::Message& message, std::string_view field, fmt::format_string<Args...> format,
             Args&&... args)
      : InputError(format, std::forward<Args>(args)...), message_(&message), field_(field) {}

  const google::protobuf::Message* message() const { return message_; }
  const std::string& field() const { return field_; }

 private:
  const google::protobuf::Message* message_;
  std::string field_;
};

// Returns work(), blaming the field for any InputError.
template <class Work>
auto blaming(const google::protobuf::Message& message, const char* field, const Work& work) {
  try {
    return work();
  } catch (const InputError& error) {
    throw FieldError(message, field, "{}", error.what());
  }
}

// Each of these throws a FieldError unless ...

// ... the field is set. `owner` is what the user calls the message, and `example` a likely value.
void require_field(const google::protobuf::Message& message, std::string_view field, std::string_view owner,
                   std::string_view example);
// ... one field of the oneof is set.
void require_choice(const google::protobuf::Message& message, std::string_view oneof, std::string_view owner);
// ... the number, or every number of the list, is within the bounds. By default the upper one is fp32's.
void check_number(const google::protobuf::Message& message, std::string_view field, double lowest,
                  double highest = std::numeric_limits<float>::max());

}  // namespace weft
