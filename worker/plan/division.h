#pragma once

#include <vector>

#include "worker/graph/graph.h"

namespace weft {

// A worker and its stretch of whatever is cut. Stretches are in order and never empty.
struct Share {
  int worker;
  Range range;
};

// How one layer is divided: the planner's only decision. Everything else in a plan follows from these.
struct Division {
  const Sharding* sharding;
  std::vector<Share> shares;

  // The part of a tensor that a share covers, where `dim` is an entry of the sharding.
  Box box_of(const Shape& shape, int dim, const Share& share) const;
};

// Divides `length` among the workers in proportion to the cluster's shares. Those left with nothing are left out.
std::vector<Share> divide(int64_t length, const std::vector<int>& workers, const proto::Cluster& cluster);

// One for each layer: what the job sets; else, for a layer without weights, its input's; else by batch.
std::vector<Division> choose_divisions(const Graph& graph, const proto::Cluster& cluster);

// The samples in a micro-batch. Throws a FieldError if cutting the batch so would change a layer's result.
int64_t micro_batch_size(const Graph& graph, const proto::Cluster& cluster);

}  // namespace weft
