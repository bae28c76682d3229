#pragma once

#include "worker/graph/graph.h"

// From a strategy to a plan. These are pure functions of their arguments.
namespace weft {

// Plain data parallelism: what the job leaves unset is split equally by batch.
proto::Strategy plain_strategy(const proto::Cluster& cluster);

// All but the parts and their weights. Throws an InputError if the strategy would change the result.
plan::Plan outline_plan(const proto::Job& job, const Graph& graph, const plan::DataShape& data,
                        const proto::Strategy& strategy);

// Unless the strategy fixes them, the nodes' threads are left to the coordinator.
plan::Plan make_plan(const proto::Job& job, const Graph& graph, const plan::DataShape& data,
                     const proto::Strategy& strategy);

}  // namespace weft
