#pragma once

#include "worker/graph/graph.h"

namespace weft {

// Throws a FieldError if the job is to be judged by a metric that its net and its data cannot give.
void check_metric(const proto::Job& job, const Graph& graph, const plan::DataShape& data);

}  // namespace weft
