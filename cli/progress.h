#pragma once

#include "common/clock.h"
#include "server/scoreboard.h"

namespace weft {

// "1:05", "2:01:05".
std::string describe_duration(double seconds);

// Shows training on standard error: a bar that is redrawn on a terminal, or else a line every few seconds.
class Progress {
 public:
  Progress(int64_t steps, double samples_per_step);
  ~Progress();

  void show(const StepResult& result);
  // From the next step on.
  void show(const TestResult& test, const stored::Standing& standing);

 private:
  const int64_t steps_;
  const double samples_per_step_;
  const bool on_terminal_;
  std::string latest_test_;
  bool line_is_open_ = false;
  Clock::time_point last_shown_;
  RecentSteps recent_;
};

}  // namespace weft
