#include "worker/layers/catalog.h"

namespace weft {

std::span<const CatalogEntry> layer_catalog() {
  using proto::Layer;
  static constexpr auto kCatalog = std::to_array<CatalogEntry>({
      {Layer::kAdd, define_add},
      {Layer::kAvgPool, define_pool},
      {Layer::kConv, define_conv},
      {Layer::kDense, define_dense},
      {Layer::kFlatten, define_reshape},
      {Layer::kIdentity, define_identity},
      {Layer::kMaxPool, define_pool},
      {Layer::kRelu, define_activation},
      {Layer::kReshape, define_reshape},
      {Layer::kSigmoid, define_activation},
      {Layer::kSoftmaxLoss, define_softmax_loss},
      {Layer::kTanh, define_activation},
  });
  return kCatalog;
}

LayerDefinition define_layer(const LayerRequest& request) {
  for (const CatalogEntry& entry : layer_catalog()) {
    if (entry.type == request.config.type_case()) return entry.define(request);
  }
  throw std::logic_error(request.title + " is not in the catalog");
}

}  // namespace weft
