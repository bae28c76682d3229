#pragma once

#include <cstdio>
#include <string>

#include "common/storage/file.h"

namespace weft {

// Collects a converted copy of a user's file: in memory while that is small, and then in a nameless temporary file.
class Spool {
 public:
  // Throws a RunError if the temporary folder is full.
  void append(std::string_view text);
  Bytes finish() &&;

 private:
  void spill();

  std::string buffer_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_{nullptr, nullptr};
};

}  // namespace weft
