#include "server/scoreboard.h"

#include <fmt/ranges.h>

#include <cmath>
#include <ranges>

#include "common/error.h"
#include "common/groups.h"
#include "common/params/schedule.h"
#include "common/text.h"

namespace weft {

namespace {

using Test = wire::Report::Test;

// The chance that a positive target outscores a negative one, with ties counting half.
std::optional<double> area_under_curve(const Test& test) {
  std::map<uint32_t, std::array<double, 2>> counts;
  for (const auto& [range, count] : test.negatives()) counts[range][0] = static_cast<double>(count);
  for (const auto& [range, count] : test.positives()) counts[range][1] = static_cast<double>(count);
  double wins = 0;
  std::array<double, 2> below{};
  for (const auto& [range, here] : counts) {
    wins += here[1] * (below[0] + here[0] / 2);
    below = {below[0] + here[0], below[1] + here[1]};
  }
  return below[0] * below[1] > 0 ? std::optional(wins / (below[0] * below[1])) : std::nullopt;
}

void add_to(Test& sum, const Test& part) {
  sum.set_kind(part.kind());
  sum.set_classes(part.classes());
  sum.set_sequences(part.sequences());
  sum.set_loss(sum.loss() + part.loss());
  sum.set_targets(sum.targets() + part.targets());
  sum.set_samples(sum.samples() + part.samples());
  sum.set_error_sum(sum.error_sum() + part.error_sum());
  for (const auto& [k, hits] : part.hits()) (*sum.mutable_hits())[k] += hits;
  for (const auto& [range, count] : part.positives()) (*sum.mutable_positives())[range] += count;
  for (const auto& [range, count] : part.negatives()) (*sum.mutable_negatives())[range] += count;
  for (const auto& [cell, count] : part.confusion_cells()) (*sum.mutable_confusion_cells())[cell] += count;
  sum.mutable_confusion()->resize(part.confusion_size(), 0);
  for (int i = 0; i < part.confusion_size(); ++i) sum.mutable_confusion()->at(i) += part.confusion(i);
}

std::map<std::string, double> sorted_metrics(const TestResult& test) {
  return {test.metrics().begin(), test.metrics().end()};
}

}  // namespace

void RecentSteps::add(const StepResult& step) {
  constexpr int64_t kStepsAveraged = 20;
  const double weight = 1.0 / static_cast<double>(std::min(++count_, kStepsAveraged));
  mean_ = {step.step, std::lerp(mean_.loss, step.loss, weight), step.learning_rate,
           std::lerp(mean_.seconds, step.seconds, weight)};
}

TestResult summarize(const Test& sum, const plan::DataShape& data) {
  TestResult result;
  result.set_loss(sum.loss());
  result.set_samples(sum.samples());
  *result.mutable_confusion() = sum.confusion();
  auto& metrics = *result.mutable_metrics();
  const auto targets = static_cast<double>(std::max<int64_t>(sum.targets(), 1));
  for (const auto& [k, hits] : sum.hits()) {
    const double share = static_cast<double>(hits) / targets;
    k == 1 ? result.set_accuracy(share) : void(metrics[fmt::format("top_{}_accuracy", k)] = share);
  }
  if (sum.kind() == Test::NUMBERS) metrics["mean_absolute_error"] = data.label_unit() * sum.error_sum() / targets;
  // Kept finite, since JSON has no infinity.
  if (sum.kind() == Test::CLASSES && sum.sequences())
    metrics["perplexity"] = std::exp(std::min(sum.error_sum() / targets, 700.0));
  if (const std::optional<double> area = area_under_curve(sum)) metrics["auc"] = *area;
  return result;
}

std::map<std::string, double> figures_of(const TestResult& test) {
  std::map<std::string, double> figures = sorted_metrics(test);
  figures["loss"] = static_cast<float>(test.loss());
  if (test.has_accuracy()) figures["accuracy"] = test.accuracy();
  return figures;
}

std::string describe(const TestResult& test) {
  std::string text = test.has_accuracy() ? fmt::format("Test accuracy {:.4f}, ", test.accuracy()) : "Test ";
  text += fmt::format("loss {:.4f}, ", test.loss());
  for (const auto& [name, value] : sorted_metrics(test)) text += fmt::format("{} {:.4f}, ", name, value);
  return text + "on " + count_of(test.samples(), "sample");
}

std::string json_members(const TestResult& test) {
  std::string text = fmt::format(R"("loss": {})", static_cast<float>(test.loss()));
  if (test.has_accuracy()) text += fmt::format(R"(, "accuracy": {})", test.accuracy());
  text += fmt::format(R"(, "samples": {})", test.samples());
  for (const auto& [name, value] : sorted_metrics(test)) text += fmt::format(R"(, "{}": {})", name, value);
  if (test.confusion().empty()) return text;
  const auto classes = static_cast<int>(std::lround(std::sqrt(test.confusion_size())));
  std::vector<std::span<const int64_t>> rows;
  for (int row = 0; row < classes; ++row) rows.emplace_back(test.confusion().data() + row * classes, classes);
  return text + fmt::format(R"(, "confusion": {})", rows);
}

Scoreboard::Scoreboard(const plan::Plan& plan, int64_t first_step) : plan_(plan), step_(first_step) {
  turns_.resize(turn_count(plan.cluster()));
  for (const int worker : plan.reporters()) turns_.at(turn_of(plan.cluster(), worker))[worker];
  for (const int worker : turns_.front() | std::views::keys) tests_[worker];
}

std::vector<StepResult> Scoreboard::add(int worker, const wire::Report& report) {
  if (report.has_test()) tests_.at(worker).push_back(report.test());
  turns_.at(turn_of(plan_.cluster(), worker)).at(worker).append_range(report.steps());

  std::vector<StepResult> finished;
  for (;;) {
    const auto queues = turns_[step_ % turns_.size()] | std::views::values;
    if (std::ranges::any_of(queues, [](const auto& queue) { return queue.empty(); })) return finished;
    // The workers move in step, so one worker's time from step to step is the cluster's.
    const wire::Report::Step& first = (*queues.begin()).front();
    StepResult result{step_ + 1, 0, learning_rate_at(plan_.updater(), step_, plan_.steps()), first.seconds()};
    ++step_;
    for (auto& queue : queues) {
      if (queue.front().step() != step_) throw LinkError("a worker's report was lost");
      result.loss += queue.front().loss();
      queue.pop_front();
    }
    finished.push_back(result);
  }
}

std::optional<Test> Scoreboard::take_test() {
  const auto queues = tests_ | std::views::values;
  if (std::ranges::any_of(queues, [](const auto& queue) { return queue.empty(); })) return std::nullopt;
  Test sum;
  for (auto& queue : queues) {
    add_to(sum, queue.front());
    queue.pop_front();
  }
  return sum;
}

}  // namespace weft
