#pragma once

#include "common/storage/safetensors.h"
#include "proto/job.pb.h"
#include "proto/plan.pb.h"
#include "server/scoreboard.h"

namespace weft {

// As users would write it.
std::string to_text(const google::protobuf::Message& message);

// The files that a run leaves.
class RunFolder {
 public:
  static constexpr const char* kMetrics = "metrics.jsonl";
  static constexpr const char* kJob = "job.pbtxt";
  static constexpr const char* kPlan = "plan.pbtxt";
  static constexpr const char* kModel = "model.safetensors";
  static constexpr std::array kFiles{kMetrics, kJob, kPlan, kModel};

  // Makes the folder. Throws an InputError if it cannot, or if the folder holds a run.
  static void prepare(const std::filesystem::path& path);

  // Prepares the folder, saves the job, and claims the disk space for the model. Throws an InputError, and
  // changes nothing, if the folder holds a run or cannot be written.
  RunFolder(std::filesystem::path path, const proto::Job& job, const plan::Plan& plan);

  // A run that made no step leaves nothing, so that the same command can be tried again.
  ~RunFolder();

  // Once the nodes, and so their threads, are known.
  void save_plan(const plan::Plan& plan);
  void append(const std::vector<StepResult>& steps);
  void append(const TestResult& test);

  // A stretch of one of the plan's parameters that is in the model.
  void write_model(int parameter, int64_t first, std::span<const float> values) {
    model_->write(places_.at(parameter), first, values);
  }
  void commit_model();
  std::filesystem::path model_path() const;

 private:
  void remove_own_files() const;

  std::filesystem::path path_;
  bool begun_ = false;
  // By parameter: its position in the model's file.
  std::vector<size_t> places_;
  std::unique_ptr<OutputFile> metrics_;
  std::unique_ptr<SafetensorsWriter> model_;
};

}  // namespace weft
