#pragma once

#include "server/scoreboard.h"
#include "server/status_json.h"

namespace weft {

// A run's measurements, in as many points as a chart can show, however long the run.
class History {
 public:
  using Figures = std::map<std::string, double>;

  // Steps come in order.
  void add(const StepResult& step);
  // The latest test and the best one are always kept.
  void add(int64_t step, Figures figures, int64_t best_step);

  // With the loss and the seconds averaged over the latest steps.
  const StepResult& latest() const { return recent_.mean(); }
  Figures latest_test() const { return tests_.empty() ? Figures() : tests_.back().figures; }
  Json training_json() const;
  Json tests_json() const;

 private:
  // Sums over a run of steps.
  struct Stretch {
    double steps = 0, step = 0, loss = 0, learning_rate = 0, seconds = 0;
    double lowest_loss = INFINITY, highest_loss = -INFINITY;

    void join(const Stretch& other);
  };
  struct Test {
    int64_t number, step;
    Figures figures;
  };

  RecentSteps recent_;
  std::vector<Stretch> stretches_;
  double stretch_length_ = 1;
  std::vector<Test> tests_;
  int64_t test_count_ = 0, test_stride_ = 1;
};

}  // namespace weft
