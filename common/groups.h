#pragma once

#include <algorithm>

#include "proto/cluster.pb.h"

// How a cluster's workers form groups.
namespace weft {

// Whether the groups split each batch. If not, they take whole batches in turn.
inline bool is_synchronous(const proto::Cluster& cluster) {
  return cluster.consistency_case() == proto::Cluster::CONSISTENCY_NOT_SET;
}

// As the job asks. Workers beyond a whole number of groups are left out.
inline int group_count(const proto::Cluster& cluster) {
  if (cluster.has_groups()) return cluster.groups();
  return is_synchronous(cluster) ? 1 : cluster.workers();
}
inline int group_size(const proto::Cluster& cluster) { return cluster.workers() / group_count(cluster); }

// As the planner chose.
inline int group_size(const proto::Strategy& strategy) { return strategy.workers_size() / strategy.groups(); }

// The rest are for a plan's cluster, which has its strategy.

// Step k is taken in turn k % turn_count.
inline int turn_count(const proto::Cluster& cluster) {
  return is_synchronous(cluster) ? 1 : cluster.strategy().groups();
}

// How many updates a gradient misses on average, because other groups make them while it is computed.
inline int missed_updates(const proto::Cluster& cluster) {
  return cluster.has_asynchronous() ? turn_count(cluster) - 1 : 0;
}

// The turn in which a worker takes its steps, or -1 if it is left out.
inline int turn_of(const proto::Cluster& cluster, int worker) {
  const auto& workers = cluster.strategy().workers();
  const auto position = static_cast<int>(std::ranges::find(workers, worker) - workers.begin());
  if (position == workers.size()) return -1;
  return is_synchronous(cluster) ? 0 : position / group_size(cluster.strategy());
}

// The first step of this turn from `step` on.
inline int64_t next_step_of(const proto::Cluster& cluster, int turn, int64_t step) {
  const int turns = turn_count(cluster);
  return step + (turn + turns - step % turns) % turns;
}

// The steps of all groups from one reconciliation to the next, counted from wherever training starts or resumes.
inline int64_t reconciliation_period(const proto::Cluster& cluster) {
  return cluster.has_local_steps() ? cluster.local_steps().every() * turn_count(cluster) : 1;
}

}  // namespace weft
