#pragma once

#include "common/storage/file.h"
#include "server/scoreboard.h"

namespace weft {

// Whether a measurement still counts after a run has gone back to a checkpoint.
using StillCounts = std::function<bool(bool is_test, int64_t step)>;

// A run's measurements for TensorBoard. Each start has a file of its own, which a TensorBoard that is watching moves
// on to; it would not notice that one had been cut back and had grown again.
class EventFiles {
 public:
  static bool is_own(const std::filesystem::path& name);
  // Their names, oldest first.
  static std::vector<std::string> files_in(const std::filesystem::path& folder);

  // Cuts the folder's files back, and begins another that goes on after `step`.
  EventFiles(const std::filesystem::path& folder, int64_t step, const StillCounts& still_counts);

  void append(const std::vector<StepResult>& steps);
  void append(const TestResult& test);
  void sync() const { file_.sync(); }

 private:
  OutputFile file_;
};

}  // namespace weft
