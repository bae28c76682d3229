#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "common/tensor/shape.h"

namespace weft::test {

// A temporary folder.
class Scratch {
 public:
  Scratch();
  ~Scratch();
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  std::string operator/(const std::string& name) const { return path_ / name; }
  // Makes any folders on the way, and returns the file's path.
  std::string write(const std::string& name, const std::string& bytes) const;

 private:
  std::filesystem::path path_;
};

// A path from the repository's root.
std::string in_source(const std::string& path);
std::string read_file(const std::string& path);

// A float32 array as NumPy would save it.
std::string npy_bytes(const Shape& shape, const std::vector<float>& values);

using NamedValues = std::map<std::string, std::vector<float>>;
NamedValues read_weights(const std::string& path);

}  // namespace weft::test
