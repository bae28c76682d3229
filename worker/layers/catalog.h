#pragma once

#include <span>

#include "worker/layers/definition.h"

namespace weft {

// Each throws a FieldError if the settings are wrong or do not fit the inputs.
using DefineLayer = LayerDefinition(const LayerRequest&);
DefineLayer define_activation, define_add, define_conv, define_dense, define_identity, define_pool, define_reshape,
    define_softmax_loss;

struct CatalogEntry {
  proto::Layer::TypeCase type;
  DefineLayer* define;
};

// Every layer that users can write, except `sequential`, which the graph unfolds.
std::span<const CatalogEntry> layer_catalog();

LayerDefinition define_layer(const LayerRequest& request);

// The layer that the graph inserts where a tensor is not in the layout that its reader needs.
LayerDefinition define_relayout(const TensorSpec& input, Layout layout);

// The planner adds partial sums with the layer that users call `add`.
std::shared_ptr<const Layer> make_add();

}  // namespace weft
