#pragma once

#include <deque>
#include <map>
#include <optional>
#include <vector>

#include "proto/wire.pb.h"

namespace weft {

struct StepResult {
  // From 1.
  int64_t step;
  double loss;
  double learning_rate;
  double seconds;
};

// The latest step, with running means for its loss and its seconds.
class RecentSteps {
 public:
  void add(const StepResult& step);
  const StepResult& mean() const { return mean_; }

 private:
  int64_t count_ = 0;
  StepResult mean_{};
};

using wire::TestResult;

// Of all the test data. Errors are in the label's own units.
TestResult summarize(const wire::Report::Test& sum, const plan::DataShape& data);
// The loss, the accuracy and the other metrics, by name.
std::map<std::string, double> figures_of(const TestResult& test);

// "Test accuracy 0.8785, loss 0.3276, on 10000 samples".
std::string describe(const TestResult& test);
// The same as the inside of a JSON object.
std::string json_members(const TestResult& test);

// Adds up the workers' reports, always in worker order, so that the sums repeat exactly.
class Scoreboard {
 public:
  Scoreboard(const plan::Plan& plan, int64_t first_step);

  // Returns the steps that every reporter has now finished. Throws a LinkError if a report has been lost.
  std::vector<StepResult> add(int worker, const wire::Report& report);
  // The sum of the oldest test that has not been taken, once every reporter has finished it.
  std::optional<wire::Report::Test> take_test();

 private:
  const plan::Plan& plan_;
  int64_t step_;
  // By turn and reporter.
  std::vector<std::map<int, std::deque<wire::Report::Step>>> turns_;
  std::map<int, std::deque<wire::Report::Test>> tests_;
};

}  // namespace weft
