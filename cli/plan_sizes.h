#pragma once

#include "worker/graph/graph.h"

namespace weft {

// Without statistics and state, as PyTorch counts. A shared weight counts once.
int64_t parameter_count(const GraphLayer& layer);
int64_t parameter_count(const Graph& graph);

// What crosses a Bridge in a step, both ways.
int64_t bridge_bytes(const plan::Plan& plan, const plan::Part& source);

}  // namespace weft
