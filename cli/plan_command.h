#pragma once

#include "cli/planned_job.h"

namespace weft {

// "2 workers and 1 server".
std::string describe_cluster(const plan::Plan& plan);

struct PlanOptions {
  // A description of the hosts. Without it, the nodes are this host's threads.
  std::optional<std::filesystem::path> cluster;
  std::optional<std::filesystem::path> out;
  bool json = false, dot = false;
};

// `weft plan`. Returns the layers with their shapes, placement and connection layers, each node's memory and traffic,
// and the forecasts; or the same for scripts, with the whole plan; or a drawing.
std::string show_plan(JobOptions job_options, const PlanOptions& options);

}  // namespace weft
