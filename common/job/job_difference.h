#pragma once

#include <optional>

#include "proto/job.pb.h"
#include "proto/plan.pb.h"

namespace weft {

// Each names the first change that would keep a run from going on as it began, if there is any.

// The end, the cluster, placement, checkpoints, the cache, evaluation, names of files and starting weights may change.
std::optional<std::string> first_difference(const proto::Job& before, const proto::Job& now);
std::optional<std::string> first_difference(const plan::DataShape& before, const plan::DataShape& now);

}  // namespace weft
