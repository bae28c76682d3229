#pragma once

#include "proto/survey.pb.h"
#include "worker/graph/graph.h"

namespace weft {

// The cost model. It wires one group, the slowest, and plays a few steps of its parts against a clock for each worker
// and each link. It throws an InputError for a strategy that cannot be wired.
class Forecaster {
 public:
  Forecaster(const proto::Job& job, const Graph& graph, const plan::DataShape& data, const plan::Survey& survey)
      : job_(job), graph_(graph), data_(data), survey_(survey) {}

  plan::Forecast forecast(const proto::Strategy& strategy);
  // In parts wired, over all calls so far.
  int64_t effort() const { return effort_; }

 private:
  const proto::Job& job_;
  const Graph& graph_;
  const plan::DataShape& data_;
  const plan::Survey& survey_;
  int64_t effort_ = 0;
};

}  // namespace weft
