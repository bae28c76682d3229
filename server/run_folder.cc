#include "server/run_folder.h"

#include <google/protobuf/text_format.h>
#include <unistd.h>

#include "common/error.h"
#include "common/plan_queries.h"
#include "common/text.h"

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

void RunFolder::prepare(const fs::path& path) {
  std::error_code error;
  fs::create_directories(path, error);
  if (error) throw InputError("cannot make the output folder {}: {}", path.string(), error.message());
  if (access(path.c_str(), W_OK) != 0) {
    throw InputError("cannot write in the output folder {}: {}", path.string(), describe_errno(errno));
  }
  for (const char* name : kFiles) {
    if (!fs::exists(fs::symlink_status(path / name, error))) continue;
    throw InputError("{} already holds {}, which this would overwrite; choose another --out", path.string(), name);
  }
}

RunFolder::RunFolder(fs::path path, const proto::Job& job, const plan::Plan& plan) : path_(std::move(path)) {
  prepare(path_);
  std::vector<std::pair<std::string, Shape>> tensors;
  for (const plan::Parameter& parameter : plan.parameters()) {
    places_.push_back(tensors.size());
    if (is_in_model(parameter)) tensors.emplace_back(parameter.name(), to_shape(parameter.shape()));
  }
  try {
    // Of two runs started together, only the one that creates this goes on.
    metrics_ = std::make_unique<OutputFile>(path_ / kMetrics);
    replace_file(path_ / kJob, to_text(job));
    model_ = std::make_unique<SafetensorsWriter>(model_path(), tensors);
  } catch (const RunError& failure) {
    if (metrics_) remove_own_files();
    throw InputError("{}", failure.what());
  }
}

RunFolder::~RunFolder() {
  if (!begun_) remove_own_files();
}

void RunFolder::remove_own_files() const {
  std::error_code ignored;
  for (const char* name : {kPlan, kJob, kMetrics}) fs::remove(path_ / name, ignored);
}

void RunFolder::save_plan(const plan::Plan& plan) { replace_file(path_ / kPlan, to_text(plan)); }

fs::path RunFolder::model_path() const { return path_ / kModel; }

void RunFolder::append(const std::vector<StepResult>& steps) {
  std::string lines;
  for (const StepResult& step : steps) {
    lines += fmt::format(R"({{"split": "train", "step": {}, "loss": {}, "learning_rate": {}, "step_ms": {:.4f}}})"
                         "\n",
                         step.step, static_cast<float>(step.loss), step.learning_rate, step.seconds * 1000);
  }
  metrics_->append(lines);
  begun_ = begun_ || !steps.empty();
}

void RunFolder::commit_model() {
  metrics_->sync();
  model_->commit();
  begun_ = true;
}

void RunFolder::append(const TestResult& test) {
  metrics_->append(fmt::format(R"({{"split": "test", "step": {}, {}}})"
                               "\n",
                               test.step(), json_members(test)));
  metrics_->sync();
}

}  // namespace weft
