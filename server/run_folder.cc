#include "server/run_folder.h"

#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/text_format.h>
#include <unistd.h>

#include <fstream>
#include <ranges>

#include "common/error.h"
#include "common/job/job_check.h"
#include "common/job/job_difference.h"
#include "common/job/job_file.h"
#include "common/plan_queries.h"
#include "common/text.h"
#include "server/metrics_file.h"
#include "server/page.h"
#include "server/referee.h"

namespace weft {

namespace fs = std::filesystem;

std::string to_text(const google::protobuf::Message& message) {
  google::protobuf::TextFormat::Printer printer;
  printer.SetUseShortRepeatedPrimitives(true);
  printer.SetUseUtf8StringEscaping(true);
  std::string text;
  if (!printer.PrintToString(message, &text)) throw std::logic_error("a message cannot be printed");
  return text;
}

namespace {

constexpr std::array kFiles{RunFolder::kMetrics, RunFolder::kJob,  RunFolder::kPlan,  RunFolder::kPreprocessing,
                            RunFolder::kModel,   RunFolder::kBest, RunFolder::kReport};
constexpr std::chrono::seconds kTimeBetweenReports{5};

// Whether it held a run before.
bool prepare_and_look(const fs::path& path, bool resume) {
  RunFolder::prepare(path, resume);
  return !RunFolder::files_in(path).empty();
}

}  // namespace

plan::Plan read_plan(const fs::path& path) {
  plan::Plan plan;
  google::protobuf::TextFormat::Parser parser;
  // So that a later format is reported as such.
  parser.AllowUnknownField(true);
  parser.SetRecursionLimit(100);
  struct : google::protobuf::io::ErrorCollector {
    void RecordError(int /*line*/, int /*column*/, absl::string_view /*message*/) override {}
  } silence;
  parser.RecordErrorsTo(&silence);
  const Bytes file = map_file(path);
  if (!parser.ParseFromString(without_byte_order_mark(file.text()), &plan) || plan.format_version() == 0) {
    throw InputError("{} is not a plan; a run's folder has one, and `weft plan --out` writes one", path.string());
  }
  if (plan.format_version() > kPlanFormatVersion) {
    throw InputError("{} has format version {}, from a later release; this one reads up to {}", path.string(),
                     plan.format_version(), kPlanFormatVersion);
  }
  return plan;
}

int64_t last_step(const proto::Job& job, const plan::Plan& plan, const stored::Checkpoint& start) {
  return is_out_of_patience(job.evaluate(), start.standing()) ? start.step() : plan.steps();
}

std::vector<std::string> RunFolder::files_in(const fs::path& path) {
  std::vector<std::string> names;
  for (const char* name : kFiles) {
    std::error_code absent;
    if (fs::exists(fs::symlink_status(path / name, absent))) names.emplace_back(name);
  }
  names.append_range(EventFiles::files_in(path));
  const std::vector<fs::path> checkpoints = Checkpoints::files_in(path / kCheckpoints);
  if (!checkpoints.empty()) names.push_back(kCheckpoints / checkpoints.front().filename());
  return names;
}

bool RunFolder::is_own(const fs::path& name) {
  return std::ranges::contains(kFiles, name.string()) || EventFiles::is_own(name) ||
         (name.parent_path() == kCheckpoints && name.extension() == ".safetensors");
}

void RunFolder::prepare(const fs::path& path, bool resume) {
  std::error_code error;
  fs::create_directories(path, error);
  if (error) throw InputError("cannot make the output folder {}: {}", path.string(), error.message());
  if (access(path.c_str(), W_OK) != 0) {
    throw InputError("cannot write in the output folder {}: {}", path.string(), describe_errno(errno));
  }
  const std::vector<std::string> files = files_in(path);
  // A run writes its metrics first, so without them these are someone else's files.
  if (files.empty() || (resume && (files.front() == kMetrics || files.back().starts_with(kCheckpoints)))) return;
  throw InputError("{} already holds {}, which this would overwrite; choose another --out{}", path.string(),
                   files.front(), resume ? "" : ", or train with --resume");
}

RunFolder::RunFolder(const fs::path& path, bool resume, Log log)
    : path_(path),
      log_(log),
      begun_(prepare_and_look(path, resume)),
      lock_(path / kMetrics, "another run is writing to " + path.string()),
      metrics_(OutputFile::reopen(path / kMetrics)),
      best_(path / kBest, path / kCheckpoints / "best"),
      checkpoints_(path / kCheckpoints, std::move(log)) {
  // What a killed run left.
  for (const fs::path& partial : {model_path(), path / kCheckpoints / "next"})
    fs::remove(partial.string() + ".partial");
}

RunFolder::~RunFolder() {
  if (begun_) return;
  std::error_code ignored;
  for (const std::string& name : files_in(path_) | std::views::reverse) fs::remove(path_ / name, ignored);
}

std::optional<Checkpoint> RunFolder::find_start(const proto::Job& job, const plan::Plan& plan) {
  std::optional<Checkpoint> start = checkpoints_.newest();
  if (!start && fs::exists(model_path()) && !is_done(job, plan, start)) {
    throw InputError("{} holds a model but no checkpoint to go on from; start from it with --init and another --out",
                     path_.string());
  }
  if (!start) return start;
  auto difference = first_difference(start->record.job(), job);
  if (!difference) difference = first_difference(start->record.data(), plan.data());
  if (difference) throw InputError("{} holds a run of another job or on other data ({})", path_.string(), *difference);
  if (start->record.step() > plan.steps()) {
    throw InputError("{} is at step {}, past this job's end at step {}", path_.string(), start->record.step(),
                     plan.steps());
  }
  return start;
}

bool RunFolder::is_done(const proto::Job& job, const plan::Plan& plan, const std::optional<Checkpoint>& start) const {
  if (!fs::exists(model_path())) return false;
  if (start) return start->record.finished() && start->record.step() == last_step(job, plan, start->record);
  int64_t last = 0;
  for_each_line(path_ / kMetrics, [&](const MetricsLine& line) { last = line.step; });
  return last == plan.steps() && !first_difference(JobFile::read(path_ / kJob).job(), job);
}

std::optional<proto::Strategy> RunFolder::last_strategy(const proto::Job& job) const {
  const auto task_of = [](const proto::Job& whole) {
    proto::Job task;
    task.set_batch_size(whole.batch_size());
    task.set_cache(whole.cache());
    *task.mutable_net() = whole.net();
    *task.mutable_cluster() = whole.cluster();
    task.mutable_cluster()->set_workers(whole.cluster().workers());
    task.mutable_cluster()->set_servers(whole.cluster().servers());
    task.mutable_cluster()->clear_timeout_seconds();
    return task.SerializeAsString();
  };
  try {
    if (task_of(JobFile::read(path_ / kJob).job()) != task_of(job)) return std::nullopt;
    proto::Job replay = job;
    *replay.mutable_cluster()->mutable_strategy() = read_plan(path_ / kPlan).cluster().strategy();
    check_job(replay);
    return replay.cluster().strategy();
  } catch (const InputError&) {
    // A new run has neither file, and a checkpoint needs neither.
    return std::nullopt;
  }
}

void RunFolder::begin(const proto::Job& job, const plan::Plan& plan, const stored::Checkpoint& start) {
  // A run always ends with a test, even one that has no step left.
  const auto still_counts = [&, end = last_step(job, plan, start)](bool is_test, int64_t step) {
    return step <= start.step() && !(is_test && step == end);
  };
  int64_t kept = 0;
  History history;
  for_each_line(path_ / kMetrics, [&](const MetricsLine& line) {
    if (!still_counts(line.is_test, line.step)) return;
    kept = line.end;
    line.add_to(history, start.standing().best_step());
  });
  report_->begin(job, plan, start, std::move(history));
  try {
    metrics_.truncate(kept);
    events_.emplace(path_, start.step(), still_counts);
    best_.go_back_to(start.standing());
    replace_file(path_ / kJob, to_text(job));
    save(plan);
    if (!plan.data().preprocessing().empty()) replace_file(path_ / kPreprocessing, plan.data().preprocessing());
    if (!model_) model_.emplace(model_path(), plan, nullptr);
  } catch (const RunError& failure) {
    if (begun_) throw;
    throw InputError("{}", failure.what());
  }
}

void RunFolder::save(const plan::Plan& plan) const { replace_file(path_ / kPlan, to_text(plan)); }

void RunFolder::append(const std::vector<StepResult>& steps) {
  metrics_.append(metrics_lines(steps));
  events_->append(steps);
  begun_ = begun_ || !steps.empty();
  report_->add(steps);
  if (Clock::now() - report_saved_ >= kTimeBetweenReports) save_report();
}

// It can be made again, so it does not wait for the disk, and does not fail the run.
void RunFolder::save_report() {
  report_saved_ = Clock::now();
  Json run = report_->whole();
  if (run.is_null()) return;
  const fs::path partial = (path_ / kReport).string() + ".partial";
  try {
    fs::remove(partial);
    OutputFile(partial).append(write_page({{"run", std::move(run)}}));
    fs::rename(partial, path_ / kReport);
  } catch (const std::runtime_error& error) {
    log_(fmt::format("the report is not saved: {}", error.what()));
    std::error_code ignored;
    fs::remove(partial, ignored);
  }
}

void RunFolder::sync_measurements() const {
  metrics_.sync();
  events_->sync();
}

void RunFolder::commit_checkpoint() {
  checkpoints_.commit([this] { sync_measurements(); });
}

void RunFolder::commit_model() {
  sync_measurements();
  model_->file().commit();
  begun_ = true;
}

void RunFolder::append(const TestResult& test) {
  metrics_.append(metrics_line(test));
  events_->append(test);
}

}  // namespace weft
