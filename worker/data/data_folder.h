#pragma once

#include <mutex>

#include "worker/data/dataset.h"

namespace weft {

// Opens jobs' data. It keeps the last that it opened while the files stay the same, so that the threads of a process
// share one copy and a run of jobs on the same data reads it once.
class DataFolder {
 public:
  // Whether a job may name files outside the folder. One that comes from the network may not.
  enum class Reach : uint8_t { kAnywhere, kInside };

  DataFolder(std::filesystem::path root, Reach reach);

  const std::filesystem::path& root() const { return root_; }

  // From any thread. Throws a FieldError for whatever is wrong in a source or in its files.
  std::shared_ptr<const JobData> open(const proto::Job& job);

 private:
  std::filesystem::path find(const std::string& name) const;

  std::filesystem::path root_;
  Reach reach_;
  std::mutex mutex_;
  std::shared_ptr<const JobData> last_;
  std::string last_settings_;
  // By path: what stat said before the file was read.
  std::map<std::filesystem::path, std::string> last_versions_;
};

}  // namespace weft
