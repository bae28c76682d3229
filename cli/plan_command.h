#pragma once

#include "cli/planned_job.h"

namespace weft {

// "2 workers and 1 server".
std::string describe_cluster(const plan::Plan& plan);

// The layers with their shapes, placement and connection layers, and each node's memory and traffic.
std::string describe_plan(const PlannedJob& job);
// The same facts for scripts, with the whole plan.
std::string plan_as_json(const PlannedJob& job);

}  // namespace weft
