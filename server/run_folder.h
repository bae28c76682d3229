#pragma once

#include "common/storage/safetensors.h"
#include "proto/job.pb.h"
#include "proto/plan.pb.h"
#include "server/scoreboard.h"

namespace weft {

// The files that a run leaves.
class RunFolder {
 public:
  // Makes the folder, saves the job and the plan, and claims the disk space for the model. Throws an InputError, and
  // changes nothing, if the folder holds a run or cannot be written.
  RunFolder(std::filesystem::path path, const proto::Job& job, const plan::Plan& plan);

  void append(const std::vector<StepResult>& steps);
  void append(const TestResult& test);

  SafetensorsWriter& model() { return *model_; }
  std::filesystem::path model_path() const;

 private:
  std::filesystem::path path_;
  std::unique_ptr<OutputFile> metrics_;
  std::unique_ptr<SafetensorsWriter> model_;
};

}  // namespace weft
