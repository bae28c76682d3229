#pragma once

#include "worker/graph/graph.h"

namespace weft {

// A worker and its stretch of whatever is cut. Stretches are in order and never empty.
struct Share {
  int worker;
  Range range;
};

// The workers that hold one copy of the net, and their rows of a micro-batch.
struct Group {
  // By position: the worker, and its relative part of whatever is divided.
  std::vector<int> workers;
  std::vector<double> shares;
  Range samples;

  // Divides `length` among some of its workers. Those left with nothing are left out.
  std::vector<Share> divide(int64_t length, const std::vector<int>& among) const;
};

// How one layer is divided within one group.
struct Division {
  const Sharding* sharding;
  std::vector<Share> shares;
  Range samples;

  // A share's stretch of a dimension of this size.
  Range cut(int64_t size, const Share& share) const;
  // The part of an input or of the output that a share covers, where `dim` is an entry of the sharding.
  Box box_of(const Shape& shape, int dim, const Share& share) const;
};

// Of a plan that has its cluster and its micro-batch size. A group may be left without samples.
std::vector<Group> form_groups(const plan::Plan& plan);

// One for each layer: what the job sets; else what the strategy does; else, for a layer without weights, that of its
// latest input or, if it only prepares data, of its reader; else by batch.
std::vector<Division> choose_divisions(const Graph& graph, const proto::Strategy& strategy, const Group& group);

}  // namespace weft
