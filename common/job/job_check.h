#pragma once

#include "proto/job.pb.h"

namespace weft {

constexpr int kMaxNodesOfARole = 256;

// Throws a FieldError for whatever is wrong in a job apart from its net and its data sources, which are checked as
// they are built.
void check_job(const proto::Job& job);

}  // namespace weft
