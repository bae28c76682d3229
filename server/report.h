#pragma once

#include <mutex>

#include "server/history.h"

namespace weft {

// What the page draws of a plan, which takes the layers to know: "parameters", "layers" and "layers_left_out".
using Charter = std::function<Json(const proto::Job&, const plan::Plan&)>;
inline Json chart_nothing(const proto::Job& /*job*/, const plan::Plan& /*plan*/) {
  return {{"parameters", 0}, {"layers", Json::array()}, {"layers_left_out", 0}};
}

// All that the page shows of one run. Any thread may call it.
class Report {
 public:
  static constexpr int kFormatVersion = 1;

  // At each start, with what was measured before it.
  void begin(const proto::Job& job, const plan::Plan& plan, const stored::Checkpoint& start, History history);
  // The members are by node number.
  void set_cluster(const std::vector<wire::Member>& members, Json chart);

  void add(const std::vector<StepResult>& steps);
  void add(const TestResult& test, const wire::Report::Test& counts, const stored::Standing& standing);
  void add(int node, const wire::TimeUse& use);
  void end(const std::string& state);

  // The latest figures; and those with the curves, the confusion matrix and the plan. Null before the first start.
  Json summary() const;
  Json whole() const;

 private:
  Json summary_unlocked() const;

  mutable std::mutex mutex_;
  Json facts_, nodes_, confusion_, chart_ = chart_nothing({}, {});
  std::vector<std::string> class_names_;
  stored::Standing standing_;
  History history_;
};

}  // namespace weft
