#include "worker/runtime/weights.h"

namespace weft {
namespace {

std::map<int, Tensor> reserve_buckets(const plan::Plan& plan, int worker, Arena& arena, bool only_travelling) {
  std::map<int, Tensor> tensors;
  for (int index = 0; index < plan.buckets_size(); ++index) {
    const plan::Bucket& bucket = plan.buckets(index);
    if (std::ranges::count(bucket.users(), worker) == 0 || (only_travelling && bucket.stays())) continue;
    tensors[index] = arena.reserve({bucket.size()});
  }
  return tensors;
}

}  // namespace

Weights::Weights(const plan::Plan& plan, int worker, Arena& arena)
    : plan_(plan),
      worker_(worker),
      values_(reserve_buckets(plan, worker, arena, false)),
      gradients_(reserve_buckets(plan, worker, arena, true)),
      shard_(plan, worker, arena, values_) {
  for (int index = 0; index < plan.chunks_size(); ++index) {
    const plan::Chunk& chunk = plan.chunks(index);
    if (!gradients_.contains(chunk.bucket())) continue;
    for (const int piece : pieces_in(plan, chunk)) chunks_of_[piece].push_back(index);
  }
}

Tensor Weights::view(const std::map<int, Tensor>& buckets, int piece) const {
  const plan::Piece& place = plan_.pieces(piece);
  return buckets.at(place.bucket()).slice(0, range_of(place)).viewed_as(shape_of(to_box(place.box())));
}

WeightTraffic::WeightTraffic(const Weights& weights, Script& script)
    : weights_(weights),
      script_(script),
      awaited_(weights.plan_.chunks_size()),
      reclaimed_(awaited_.size()),
      unwritten_pieces_(awaited_.size()) {
  for (const auto& [piece, chunks] : weights.chunks_of_) {
    for (const int chunk : chunks) ++unwritten_pieces_[chunk];
  }
}

const std::vector<int>& WeightTraffic::chunks_of(int piece) const {
  static const std::vector<int> kNone;
  const auto found = weights_.chunks_of_.find(piece);
  return found == weights_.chunks_of_.end() ? kNone : found->second;
}

Transfer WeightTraffic::transfer(Transfer::Kind kind, Traffic traffic, int chunk) const {
  const plan::Chunk& place = weights_.plan_.chunks(chunk);
  const auto& buckets = traffic == Traffic::kWeight ? weights_.values_ : weights_.gradients_;
  return {kind, {traffic, chunk, place.owner()}, buckets.at(place.bucket()).slice(0, range_of(place))};
}

void WeightTraffic::await(int piece) {
  for (const int chunk : chunks_of(piece)) {
    if (owns(chunk) || awaited_[chunk]) continue;
    awaited_[chunk] = true;
    script_.emplace_back(transfer(Transfer::Kind::kRefresh, Traffic::kWeight, chunk));
  }
}

Tensor WeightTraffic::gradient(int piece) {
  // The gradient of a piece that stays is used at once, and is often fused away.
  if (chunks_of(piece).empty()) return Tensor::like(weights_.value(piece));
  for (const int chunk : chunks_of(piece)) {
    if (owns(chunk) || reclaimed_[chunk]) continue;
    reclaimed_[chunk] = true;
    script_.emplace_back(transfer(Transfer::Kind::kReclaim, Traffic::kWeightGradient, chunk));
  }
  return weights_.view(weights_.gradients_, piece);
}

void WeightTraffic::gradient_written(int piece, const Tensor& gradient) {
  if (chunks_of(piece).empty()) {
    weights_.shard_.write_local_update(script_, weights_.plan_.pieces(piece).bucket(), gradient);
  }
  for (const int chunk : chunks_of(piece)) {
    if (--unwritten_pieces_[chunk] > 0 || owns(chunk)) continue;
    script_.emplace_back(transfer(Transfer::Kind::kSend, Traffic::kWeightGradient, chunk));
  }
}

void WeightTraffic::update_owned_chunks() {
  for (const int chunk : weights_.shard_.chunks()) {
    const plan::Chunk& place = weights_.plan_.chunks(chunk);
    if (weights_.plan_.buckets(place.bucket()).stays()) continue;
    weights_.shard_.write_update(script_, chunk, weights_.gradients_.at(place.bucket()).slice(0, range_of(place)));
  }
}

}  // namespace weft
