#include "server/scoreboard.h"

#include <fmt/format.h>

#include <ranges>

#include "common/text.h"

namespace weft {

std::string describe(const TestResult& test) {
  return fmt::format("Test accuracy {:.4f}, loss {:.4f}, on {}", test.accuracy(), test.loss(),
                     count_of(test.samples(), "sample"));
}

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
  double loss_sum = 0;
  int64_t correct = 0;
  TestResult result;
  for (const auto& [worker, part] : tests_) {
    loss_sum += part.loss_sum();
    correct += part.correct();
    result.set_samples(result.samples() + part.samples());
  }
  // Every worker counts the whole cluster's targets.
  const auto targets = static_cast<double>(tests_.begin()->second.targets());
  result.set_loss(loss_sum / targets);
  result.set_accuracy(static_cast<double>(correct) / targets);
  result.set_step(plan_.steps());
  return result;
}

}  // namespace weft
