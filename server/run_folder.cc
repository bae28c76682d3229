#include "server/run_folder.h"

#include <google/protobuf/text_format.h>

#include "common/error.h"
#include "common/plan_queries.h"

namespace weft {
namespace {

namespace fs = std::filesystem;

constexpr const char* kMetrics = "metrics.jsonl";
constexpr const char* kJob = "job.pbtxt";
constexpr const char* kPlan = "plan.pbtxt";
constexpr const char* kModel = "model.safetensors";

void save_text(const fs::path& path, const google::protobuf::Message& message) {
  google::protobuf::TextFormat::Printer printer;
  printer.SetUseShortRepeatedPrimitives(true);
  printer.SetUseUtf8StringEscaping(true);
  std::string text;
  if (!printer.PrintToString(message, &text)) throw std::logic_error("a message cannot be printed");
  OutputFile(path).append(text);
}

}  // namespace

RunFolder::RunFolder(fs::path path, const proto::Job& job, const plan::Plan& plan) : path_(std::move(path)) {
  std::error_code error;
  fs::create_directories(path_, error);
  if (error) throw InputError("cannot make the output folder {}: {}", path_.string(), error.message());
  for (const char* name : {kMetrics, kJob, kPlan, kModel}) {
    if (!fs::exists(fs::symlink_status(path_ / name, error))) continue;
    throw InputError("{} already holds {}, which a run would overwrite; choose another --out", path_.string(), name);
  }

  std::vector<std::pair<std::string, Shape>> tensors;
  for (const plan::Parameter& parameter : plan.parameters()) {
    tensors.emplace_back(parameter.name(), to_shape(parameter.shape()));
  }
  try {
    // Of two runs started together, only the one that creates this goes on.
    metrics_ = std::make_unique<OutputFile>(path_ / kMetrics);
    save_text(path_ / kJob, job);
    save_text(path_ / kPlan, plan);
    model_ = std::make_unique<SafetensorsWriter>(model_path(), tensors);
  } catch (const RunError& failure) {
    for (const char* name : {kJob, kPlan, kMetrics}) {
      if (metrics_) fs::remove(path_ / name, error);
    }
    throw InputError("{}", failure.what());
  }
}

fs::path RunFolder::model_path() const { return path_ / kModel; }

void RunFolder::append(const std::vector<StepResult>& steps) {
  std::string lines;
  for (const StepResult& step : steps) {
    lines += fmt::format(R"({{"split": "train", "step": {}, "loss": {}, "learning_rate": {}, "step_ms": {:.4f}}})"
                         "\n",
                         step.step, static_cast<float>(step.loss), step.learning_rate, step.seconds * 1000);
  }
  metrics_->append(lines);
}

void RunFolder::append(const TestResult& test) {
  metrics_->append(fmt::format(R"({{"split": "test", "step": {}, "loss": {}, "accuracy": {}, "samples": {}}})"
                               "\n",
                               test.step, static_cast<float>(test.loss), test.accuracy, test.samples));
}

}  // namespace weft
