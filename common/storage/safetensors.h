#pragma once

#include <map>

#include "common/storage/array.h"

namespace weft {

// Every tensor of the file, mapped and not yet read. Throws an InputError if the file is not sound.
std::map<std::string, Array> read_safetensors(const std::filesystem::path& path);

using Metadata = std::map<std::string, std::string>;
Metadata read_safetensors_metadata(const std::filesystem::path& path);

// Writes fp32 tensors a stretch at a time, in any order, so that the whole model is never in memory. The file has a
// temporary name until it is committed, and is removed if it never is.
class SafetensorsWriter {
 public:
  SafetensorsWriter(std::filesystem::path path, const std::vector<std::pair<std::string, Shape>>& tensors,
                    Metadata metadata = {});
  ~SafetensorsWriter();

  void write(size_t tensor, int64_t first, std::span<const float> values);
  const std::filesystem::path& partial_path() const { return partial_path_; }
  void commit() { commit_as(path_); }
  void commit_as(const std::filesystem::path& path) { file_.commit_as(path); }

 private:
  std::filesystem::path path_;
  std::filesystem::path partial_path_;
  OutputFile file_;
  std::vector<int64_t> offsets_;
};

}  // namespace weft
