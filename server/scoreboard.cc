#include "server/scoreboard.h"

#include <ranges>

namespace weft {

Scoreboard::Scoreboard(const plan::Plan& plan) : plan_(plan) {
  for (const int worker : plan.reporters()) steps_[worker];
}

std::vector<StepResult> Scoreboard::add(int worker, const wire::Report& report) {
  if (report.has_test()) tests_[worker] = report.test();
  std::ranges::copy(report.steps(), std::back_inserter(steps_.at(worker)));

  std::vector<StepResult> finished;
  const auto queues = steps_ | std::views::values;
  while (std::ranges::none_of(queues, [](const auto& queue) { return queue.empty(); })) {
    // The workers move in step, so one worker's time from step to step is the cluster's.
    const wire::Report::Step& first = (*queues.begin()).front();
    StepResult result{first.step(), 0, plan_.updater().learning_rate(), first.seconds()};
    for (auto& queue : queues) {
      result.loss += queue.front().loss();
      queue.pop_front();
    }
    finished.push_back(result);
  }
  return finished;
}

std::optional<TestResult> Scoreboard::test() const {
  if (tests_.empty()) return std::nullopt;
  TestResult result{plan_.steps(), 0, 0, 0};
  for (const auto& [worker, part] : tests_) {
    result.loss += part.loss_sum();
    result.accuracy += static_cast<double>(part.correct());
    result.samples += part.samples();
  }
  // Every worker counts the whole cluster's targets.
  const auto targets = static_cast<double>(tests_.begin()->second.targets());
  result.loss /= targets;
  result.accuracy /= targets;
  return result;
}

}  // namespace weft
