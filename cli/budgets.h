#pragma once

#include "common/transport/edge.h"
#include "worker/graph/graph.h"

namespace weft {

// What one node needs, worked out from the scripts that it will run.
struct NodeBudget {
  // Weights, gradients that travel, and updater state.
  size_t lasting_bytes;
  // Activations and their gradients.
  size_t temporary_bytes;
  // On average over the cluster's steps.
  TrafficBytes bytes_per_step;
};

// Writes every node's scripts, as the node itself will, to prove that they fit together and to measure them. The result
// is by node number.
std::vector<NodeBudget> rehearse_plan(const proto::Job& job, const Graph& graph, const plan::Plan& plan);

}  // namespace weft
