#pragma once

#include <span>

#include "worker/layers/definition.h"

namespace weft {

// Each throws a FieldError if the settings are wrong or do not fit the inputs.
using DefineLayer = LayerDefinition(const LayerRequest&);
DefineLayer define_activation, define_add, define_attention, define_batch_norm, define_class_loss, define_concat,
    define_conv, define_dense, define_dropout, define_embedding, define_identity, define_layer_norm, define_lrn,
    define_multiply, define_one_hot, define_point_loss, define_pool, define_position_embedding, define_recurrent,
    define_reshape, define_slice, define_softmax, define_step_pool;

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
