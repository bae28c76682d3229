#pragma once

#include "common/clock.h"
#include "server/best_weights.h"
#include "server/event_files.h"
#include "server/report.h"

namespace weft {

// As users would write it.
std::string to_text(const google::protobuf::Message& message);

// Throws an InputError if the file is no plan, or is of a later release.
plan::Plan read_plan(const std::filesystem::path& path);

// The step at which a run that goes on from here will end, unless it stops early later.
int64_t last_step(const proto::Job& job, const plan::Plan& plan, const stored::Checkpoint& start);

// The files that a run leaves.
class RunFolder {
 public:
  static constexpr const char* kMetrics = "metrics.jsonl";
  static constexpr const char* kJob = "job.pbtxt";
  static constexpr const char* kPlan = "plan.pbtxt";
  static constexpr const char* kModel = "model.safetensors";
  static constexpr const char* kBest = "best.safetensors";
  static constexpr const char* kPreprocessing = "preprocess.json";
  static constexpr const char* kReport = "report.html";
  static constexpr const char* kCheckpoints = "checkpoints";

  // The run's files that are there, as paths from the folder. Of the checkpoints, only the newest.
  static std::vector<std::string> files_in(const std::filesystem::path& path);
  // Whether a run could have a file of this name.
  static bool is_own(const std::filesystem::path& name);
  // Makes the folder. Throws an InputError if it cannot or, unless `resume`, if the folder holds a run.
  static void prepare(const std::filesystem::path& path, bool resume = false);

  // Prepares and locks the folder.
  RunFolder(const std::filesystem::path& path, bool resume, Log log);
  // A new run that made no step leaves nothing, so that the same command can be tried again.
  ~RunFolder();

  // The newest whole checkpoint, if any. Throws an InputError if this job cannot go on from what the folder holds.
  std::optional<Checkpoint> find_start(const proto::Job& job, const plan::Plan& plan);
  // Whether the folder holds the end of this very run.
  bool is_done(const proto::Job& job, const plan::Plan& plan, const std::optional<Checkpoint>& start) const;

  // That of the folder's plan, if this job gives the planner the same task. Keeping it keeps the bits.
  std::optional<proto::Strategy> last_strategy(const proto::Job& job) const;
  // Saves the job and the plan, drops what was measured after the start, and claims the disk space for the model.
  void begin(const proto::Job& job, const plan::Plan& plan, const stored::Checkpoint& start);
  void save(const plan::Plan& plan) const;
  void append(const std::vector<StepResult>& steps);
  void append(const TestResult& test);

  // It is saved every few seconds as steps come in.
  const std::shared_ptr<Report>& report() const { return report_; }
  void save_report();

  Checkpoints& checkpoints() { return checkpoints_; }
  // The metrics up to it are made durable first.
  void commit_checkpoint();
  BestWeights& best() { return best_; }
  void commit_best() { best_.commit(checkpoints_.steps()); }
  StateWriter& model() { return *model_; }
  void commit_model();
  std::filesystem::path model_path() const { return path_ / kModel; }

 private:
  void sync_measurements() const;

  const std::filesystem::path path_;
  const Log log_;
  // Whether it holds anything worth keeping.
  bool begun_;
  PathLock lock_;
  OutputFile metrics_;
  std::optional<EventFiles> events_;
  BestWeights best_;
  const std::shared_ptr<Report> report_ = std::make_shared<Report>();
  Clock::time_point report_saved_ = Clock::now();
  std::optional<StateWriter> model_;
  // Last, because its thread syncs the metrics.
  Checkpoints checkpoints_;
};

}  // namespace weft
