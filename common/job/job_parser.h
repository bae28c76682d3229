#pragma once

#include <google/protobuf/text_format.h>

#include <string>

#include "proto/job.pb.h"

// A job from each of its three forms. Errors are InputErrors that begin with `source`, the file's name.
namespace weft {

// Text serves for users' other files too.
void parse_text(const std::string& text, const std::string& source, google::protobuf::Message& message,
                google::protobuf::TextFormat::ParseInfoTree* positions = nullptr);
proto::Job parse_json_job(const std::string& text, const std::string& source);
proto::Job parse_binary_job(const std::string& bytes, const std::string& source);

}  // namespace weft
