#include "worker/layers/catalog.h"

namespace weft {

std::span<const CatalogEntry> layer_catalog() {
  using proto::Layer;
  static constexpr auto kCatalog = std::to_array<CatalogEntry>({
      {Layer::kAdd, define_add},
      {Layer::kAttention, define_attention},
      {Layer::kAvgPool, define_pool},
      {Layer::kBatchNorm, define_batch_norm},
      {Layer::kBinaryLoss, define_point_loss},
      {Layer::kConcat, define_concat},
      {Layer::kConv, define_conv},
      {Layer::kDense, define_dense},
      {Layer::kDropout, define_dropout},
      {Layer::kEmbedding, define_embedding},
      {Layer::kFlatten, define_reshape},
      {Layer::kGelu, define_activation},
      {Layer::kGru, define_recurrent},
      {Layer::kIdentity, define_identity},
      {Layer::kLastStep, define_step_pool},
      {Layer::kLayerNorm, define_layer_norm},
      {Layer::kLeakyRelu, define_activation},
      {Layer::kLogSoftmax, define_softmax},
      {Layer::kLrn, define_lrn},
      {Layer::kLstm, define_recurrent},
      {Layer::kMaxPool, define_pool},
      {Layer::kMeanStep, define_step_pool},
      {Layer::kMseLoss, define_point_loss},
      {Layer::kMultiply, define_multiply},
      {Layer::kNllLoss, define_class_loss},
      {Layer::kOneHot, define_one_hot},
      {Layer::kPositionEmbedding, define_position_embedding},
      {Layer::kRelu, define_activation},
      {Layer::kReshape, define_reshape},
      {Layer::kRmsNorm, define_layer_norm},
      {Layer::kSigmoid, define_activation},
      {Layer::kSilu, define_activation},
      {Layer::kSlice, define_slice},
      {Layer::kSoftmax, define_softmax},
      {Layer::kSoftmaxLoss, define_class_loss},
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
