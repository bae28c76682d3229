#pragma once

#include "cli/budgets.h"
#include "server/supervisor.h"

namespace weft {

// A job checked against its data's shape. It points into the job.
struct CheckedNet {
  // Throws an InputError for whatever is wrong in the net.
  CheckedNet(const proto::Job& job, plan::DataShape shape);

  const plan::DataShape data;
  Graph graph;
  // With the job's own strategy, or else the plain one.
  plan::Plan plan;
};

// A plan that has been rehearsed.
struct Proposal {
  plan::Plan plan;
  std::vector<NodeBudget> budgets;
  // Why it does not fit, if so. Linux would grant the memory, and kill the process once it was touched.
  std::optional<std::string> shortfall;
};

Proposal propose(const PlanRequest& request);

// Gives the plan its forecasts, from measured nodes.
void add_forecasts(const proto::Job& job, const Graph& graph, const plan::Survey& survey, plan::Plan& plan);

// A Planner.
plan::Plan plan_for_team(const PlanRequest& request);

}  // namespace weft
