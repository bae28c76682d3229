#include "common/params/narrowing.h"

#include "common/plan_queries.h"

namespace weft {
namespace {

bool may_be_rounded(const Transfer& transfer, const plan::Plan& plan) {
  const Edge& edge = transfer.edge;
  if (edge.traffic == Traffic::kActivation || edge.traffic == Traffic::kActivationGradient) {
    return transfer.tensor.type() == DataType::kFloat32;
  }
  if ((edge.traffic != Traffic::kWeight && edge.traffic != Traffic::kWeightGradient) ||
      edge.index >= plan.chunks_size())
    return false;
  const plan::Bucket& bucket = plan.buckets(plan.chunks(edge.index).bucket());
  return bucket.treatment().kind() == plan::Treatment::LEARNED && !goes_by_row(bucket);
}

}  // namespace

void narrow_transfers(Script& script, const plan::Plan& plan) {
  if (plan.cluster().wire() != proto::Precision::BF16) return;
  for (Instruction& instruction : script) {
    if (auto* transfer = std::get_if<Transfer>(&instruction)) transfer->narrow = may_be_rounded(*transfer, plan);
  }
}

}  // namespace weft
