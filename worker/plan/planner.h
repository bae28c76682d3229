#pragma once

#include "worker/graph/graph.h"

namespace weft {

// Decides who holds what. A pure function of its arguments. The nodes' threads are left to the coordinator.
plan::Plan make_plan(const proto::Job& job, const Graph& graph, const plan::DataShape& data);

}  // namespace weft
