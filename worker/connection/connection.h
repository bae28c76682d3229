#pragma once

#include <memory>

#include "worker/layers/layer.h"

// The layers that the planner inserts between workers' parts. Each is another's backward pass.
namespace weft {

// Cuts its input into its outputs along a dimension, and joins their gradients.
std::shared_ptr<const Layer> make_slice(int dim);
// Joins its inputs along a dimension, and cuts the gradient.
std::shared_ptr<const Layer> make_concat(int dim);
// Hands its input to several readers, and sums their gradients in order.
std::shared_ptr<const Layer> make_split();

// A Bridge's two ends: the source has one input, which becomes the destination's one output on another worker.
// The gradient comes back the same way. Neither end waits to send.
std::shared_ptr<const Layer> make_bridge_source(int id, int peer);
std::shared_ptr<const Layer> make_bridge_destination(int id, int peer);

}  // namespace weft
