#pragma once

#include "server/coordinator.h"

namespace weft {

// What a job is planned from.
struct PlanRequest {
  const proto::Job& job;
  const plan::DataShape& data;
  // With no speeds.
  plan::Survey nodes;
  // The same with them. Without it, the plan is only chosen to fit.
  std::function<plan::Survey()> measure;
  // To be kept, if it still fits.
  std::optional<proto::Strategy> earlier;
  // The job did not ask for its servers.
  bool may_spare_servers = false;
};

// It throws an InputError if the job is wrong, or the nodes cannot hold it.
using Planner = std::function<plan::Plan(const PlanRequest&)>;

// A job to be seen through to its end.
struct Mission {
  proto::Job job;
  // If absent, a worker is asked.
  std::optional<plan::DataShape> data;
  // Where the job's starting weights are looked for.
  std::filesystem::path init_root;
  // The most nodes that it takes.
  Quota quota;
  // Whether it has had a team before, and so waits rather than fail on one that does not suit it.
  bool has_run = false;
  // How long it waits for nodes before it fails, if not for ever.
  std::optional<double> patience;
  // Whether the nodes time each call of their first steps.
  bool traces = false;
  Planner planner;
  Charter charter = chart_nothing;

  Log log = log_nothing;
  // With each new plan, and the step from which it goes on.
  std::function<void(const plan::Plan&, const Team&, int64_t step)> on_start = [](auto&&...) {};
  std::function<void(const StepResult&)> on_step = [](auto&&...) {};
  std::function<void(const TestResult&, const stored::Standing&)> on_test = [](auto&&...) {};
  std::function<void(int node, const wire::TimeUse&)> on_time_use = [](auto&&...) {};
  // With what it waits for, or with nothing when it goes on.
  std::function<void(const std::string&)> on_wait = [](auto&&...) {};
};

// As far as its last checkpoint tells.
Outcome outcome_of_done_run(const plan::Plan& plan, const std::optional<Checkpoint>& end);

// Recovery is one mechanism. Whenever a node is lost, joins or asks to leave, this plans for the nodes that are there,
// loads the newest checkpoint and goes on. It throws if the job itself fails, or is interrupted.
Outcome supervise(Coordinator& coordinator, const Mission& mission, RunFolder& folder, Team first_team);

}  // namespace weft
