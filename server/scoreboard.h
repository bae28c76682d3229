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

using wire::TestResult;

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
  // Once every reporter has finished, if there was test data.
  std::optional<TestResult> test() const;

 private:
  const plan::Plan& plan_;
  int64_t step_;
  // By turn and reporter.
  std::vector<std::map<int, std::deque<wire::Report::Step>>> turns_;
  std::map<int, wire::Report::Test> tests_;
};

}  // namespace weft
