#pragma once

#include "proto/survey.pb.h"
#include "worker/graph/graph.h"

namespace weft {

struct SearchSettings {
  bool may_spare_servers = false;
  // A strategy fits if its forecast memory load is at most this.
  double memory_load = 1;
};

// The fastest strategy that it finds among those that fit, or else the one that comes nearest to fitting. It keeps to
// what the job sets. A pure function of its arguments: its effort is bounded by a count, and not by a clock.
proto::Strategy search_strategy(const proto::Job& job, const Graph& graph, const plan::DataShape& data,
                                const plan::Survey& survey, const SearchSettings& settings);

}  // namespace weft
