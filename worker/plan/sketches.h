#pragma once

#include "worker/graph/graph.h"

// The well-known ways to divide a net within a group, as points from which the search starts.
namespace weft {

// By layer; unset where it follows the default.
struct Placing {
  std::optional<proto::Partition::Kind> partition;
  // If it lies on one position of the group alone.
  std::optional<int> position;

  bool operator==(const Placing&) const = default;
};
using Sketch = std::vector<Placing>;

// Cuts weights in pairs, OUTPUT then INPUT, or starting with INPUT. `heavy_only` leaves out the layers whose weights
// are smaller than their inputs and outputs.
Sketch sketch_tensor_parallel(const Graph& graph, proto::Partition::Kind first, bool heavy_only);

// Splits the front of the net by batch, and puts all from its first heavy layer onwards on the first position.
Sketch sketch_lone_tail(const Graph& graph);

// A stage for each share, with about that part of the layers' `costs`. A cut costs `cost_of_a_number` for each number
// of a sample that crosses it.
Sketch sketch_pipeline(const Graph& graph, const std::vector<double>& costs, const std::vector<double>& shares,
                       double cost_of_a_number);

}  // namespace weft
