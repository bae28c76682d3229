#pragma once

#include <vector>

#include "proto/job.pb.h"
#include "proto/plan.pb.h"
#include "worker/layers/definition.h"

namespace weft {

// Stand where a layer's position would, for what the data provides.
constexpr int kDataInputs = -1;
constexpr int kDataLabels = -2;

struct GraphLayer {
  // With the names of the sequentials around it: "blocks.0.up".
  std::string name;
  std::string type;
  LayerDefinition definition;
  // Positions of earlier layers, or kDataInputs or kDataLabels.
  std::vector<int> inputs;
  // The messages that set its partition and its workers, if any do: its own or an enclosing sequential's.
  const proto::Layer* partition_from = nullptr;
  const proto::Layer* workers_from = nullptr;
  // Whether it or a layer before it has weights.
  bool has_gradient = false;
};

// A net with its sequentials unfolded and every name and shape checked. It points into its job.
struct Graph {
  TensorSpec inputs, labels;
  std::vector<GraphLayer> layers;

  const TensorSpec& output_of(int source) const;
  // The layer whose accuracy is reported: the last loss.
  int main_loss() const;
};

// Throws a FieldError for whatever is wrong in the net.
Graph build_graph(const proto::Job& job, const plan::DataShape& data);

// The sharding that the job asks of the layer, if it asks for one that the layer has.
const Sharding* requested_sharding(const GraphLayer& layer);

}  // namespace weft
