#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "common/job/field_error.h"
#include "proto/job.pb.h"

namespace weft {

// A job, and where each of its fields was written.
class JobFile {
 public:
  // Where a field of a message was written; the empty name stands for the message itself.
  using Origins = std::map<std::pair<const google::protobuf::Message*, std::string>, std::string>;

  // Reads binary from a .pb file, JSON from a .json file, and protobuf text from any other.
  static JobFile read(const std::filesystem::path& path);
  static JobFile from_text(const std::string& text, const std::string& source);

  // Merges protobuf text into the job. A list replaces the old one, except that a layer merges into the layer of its
  // name; another member of a oneof replaces the old one.
  void set(const std::string& text, const std::string& source);

  const proto::Job& job() const { return *job_; }

  // Returns work(), giving any FieldError that it throws its file, line and column.
  template <class Work>
  auto locating_errors(const Work& work) const {
    try {
      return work();
    } catch (const FieldError& error) {
      throw InputError("{}: {}", origin_of(error), error.what());
    }
  }

 private:
  explicit JobFile(const std::string& origin);
  std::string origin_of(const FieldError& error) const;

  // On the heap, because origins_ points into it.
  std::unique_ptr<proto::Job> job_ = std::make_unique<proto::Job>();
  Origins origins_;
};

}  // namespace weft
