#pragma once

#include "common/transport/edge.h"
#include "server/supervisor.h"
#include "worker/graph/graph.h"

namespace weft {

// What one node needs, worked out from the scripts that it will run.
struct NodeBudget {
  // Weights, gradients that travel, and updater state.
  size_t lasting_bytes;
  // Activations and their gradients.
  size_t temporary_bytes;
  TrafficBytes bytes_per_step;
};

// A job checked against its data's shape, planned and rehearsed. It points into the job.
struct Planning {
  // Throws an InputError for whatever is wrong in the net.
  Planning(const proto::Job& job, const plan::DataShape& shape);

  // Throws an InputError if a member, or a machine that several share, has too little memory. Linux would grant it,
  // and kill the process once it was touched.
  void check_memory(const Team& team) const;

  const plan::DataShape data;
  Graph graph;
  plan::Plan plan;
  // By node number.
  std::vector<NodeBudget> budgets;
};

// A Planner.
plan::Plan plan_for_team(const proto::Job& job, const plan::DataShape& data, const Team& team);

}  // namespace weft
