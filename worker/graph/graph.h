#pragma once

#include <vector>

#include "proto/job.pb.h"
#include "proto/plan.pb.h"
#include "worker/layers/definition.h"

namespace weft {

// A *source* is a layer's position or, below zero, one of the data's fields. This turns a field into its source, and
// back.
constexpr int field_source(int field) { return -1 - field; }

struct GraphLayer {
  // With the names of the sequentials around it: "blocks.0.up".
  std::string name;
  std::string type;
  LayerDefinition definition;
  // Sources. A loss's labels or the padding mask come last.
  std::vector<int> inputs;
  // Positions in the graph's list.
  std::vector<int> parameters;
  // The messages that set its partition and its workers, if any do: its own or an enclosing sequential's.
  const proto::Layer* partition_from = nullptr;
  const proto::Layer* workers_from = nullptr;
  // Whether it or a layer before it has weights that learn.
  bool has_gradient = false;
  // Whether it hands on ids, which are whole numbers and never scaled.
  bool gives_ids = false;
  // Null for a conversion of layout.
  const proto::Layer* config = nullptr;

  bool is_side_input(size_t input) const {
    return (definition.loss || definition.reads_mask) && input + 1 == inputs.size();
  }
  bool takes_ids(size_t input) const;
};

// A net with its sequentials unfolded and every name and shape checked. It points into its job and its data's shape.
struct Graph {
  int64_t batch_size;
  std::vector<TensorSpec> fields;
  std::vector<GraphLayer> layers;
  std::vector<plan::Parameter> parameters;

  const TensorSpec& output_of(int source) const;
  // The layer whose accuracy is reported: the last loss.
  int main_loss() const;
  bool carries_state() const;
};

// Throws a FieldError for whatever is wrong in the net.
Graph build_graph(const proto::Job& job, const plan::DataShape& data);

// Null if the layer has no such sharding.
const Sharding* find_sharding(const GraphLayer& layer, proto::Partition::Kind partition);
// The sharding that the job asks of the layer, if it asks for one that the layer has.
const Sharding* requested_sharding(const GraphLayer& layer);

}  // namespace weft
