#pragma once

#include "worker/graph/graph.h"

namespace weft {

// Decides who holds what. A pure function of its arguments; `threads` is for each worker.
plan::Plan make_plan(const proto::Job& job, const Graph& graph, const plan::DataShape& data, int threads);

}  // namespace weft
