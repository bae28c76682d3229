#pragma once

#include "worker/graph/graph.h"

namespace weft {

// For Graphviz: a frame for each node, with its parts of layers and its connection layers.
std::string draw_plan(const Graph& graph, const plan::Plan& plan);

}  // namespace weft
