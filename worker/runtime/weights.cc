#include "worker/runtime/weights.h"

#include <ranges>

#include "common/params/collectives.h"
#include "common/params/narrowing.h"

namespace weft {
namespace {

using enum Transfer::Kind;

std::map<int, Tensor> reserve_buckets(const plan::Plan& plan, int worker, Arena& arena, bool only_by_chunk) {
  std::map<int, Tensor> tensors;
  for (int index = 0; index < plan.buckets_size(); ++index) {
    const plan::Bucket& bucket = plan.buckets(index);
    if (!std::ranges::contains(bucket.users(), worker) || (only_by_chunk && !goes_by_chunk(bucket))) continue;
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
      shard_(plan, worker, arena, values_),
      rounds_(collective_rounds(plan)) {
  std::erase_if(rounds_,
                [&](const std::vector<int>& round) { return !values_.contains(plan.chunks(round[0]).bucket()); });
  for (int index = 0; index < plan.chunks_size(); ++index) {
    const plan::Chunk& chunk = plan.chunks(index);
    const int at = chunk.bucket();
    if (gradients_.contains(at)) {
      for (const int piece : pieces_in(plan, chunk)) chunks_of_[piece].push_back(index);
    }
    const plan::Bucket& bucket = plan.buckets(at);
    if (!values_.contains(at) || !goes_by_row(bucket) || chunk.owner() == worker || chunk.begin() > 0) continue;
    const auto user = static_cast<int>(std::ranges::find(bucket.users(), worker) - bucket.users().begin());
    remote_tables_.emplace(at,
                           RemoteTable{chunk.owner(),
                                       {plan, at, arena.reserve(RowParcel::shape(plan, at, bucket.touched_rows(user)))},
                                       {plan, at, arena.reserve(RowParcel::reply_shape(plan, at))}});
  }
}

Tensor Weights::view(const std::map<int, Tensor>& buckets, int piece) const {
  const plan::Piece& place = plan_.pieces(piece);
  return buckets.at(place.bucket()).slice(0, range_of(place)).viewed_as(shape_of(to_box(place.box())));
}

Transfer Weights::transfer(Transfer::Kind kind, Traffic traffic, int chunk) const {
  const plan::Chunk& place = plan_.chunks(chunk);
  const auto& buckets = traffic == Traffic::kWeight ? values_ : gradients_;
  return {kind, {traffic, chunk, place.owner()}, buckets.at(place.bucket()).slice(0, range_of(place))};
}

Collective Weights::collective(Collective::Kind kind, const std::vector<int>& chunks) const {
  const auto& users = plan_.buckets(plan_.chunks(chunks.front()).bucket()).users();
  const auto rank_of = [&](int node) { return static_cast<int>(std::ranges::find(users, node) - users.begin()); };
  Collective collective{kind, {users.begin(), users.end()}, rank_of(worker_)};
  const Traffic traffic = kind == Collective::Kind::kReduce ? Traffic::kWeightGradient : Traffic::kWeight;
  for (const int chunk : chunks)
    collective.parts.push_back({transfer(kSend, traffic, chunk).tensor, rank_of(plan_.chunks(chunk).owner())});
  return collective;
}

void Weights::write_broadcasts(Script& script) const {
  for (const std::vector<int>& round : rounds_) script.emplace_back(collective(Collective::Kind::kBroadcast, round));
  if (!rounds_.empty()) script.emplace_back(Collective{Collective::Kind::kAwait});
}

Script Weights::start_script() const {
  Script script = shard_.publish_script();
  for (int index = 0; index < plan_.chunks_size(); ++index) {
    const plan::Chunk& chunk = plan_.chunks(index);
    if (chunk.owner() == worker_ || !values_.contains(chunk.bucket()) || gradients_.contains(chunk.bucket())) continue;
    script.emplace_back(transfer(kReceive, Traffic::kWeight, index));
  }
  write_broadcasts(script);
  return script;
}

std::vector<int> Weights::moving_pieces() const {
  std::vector<int> pieces;
  for (const auto& [index, value] : values_) {
    const plan::Bucket& bucket = plan_.buckets(index);
    if (!takes_shares(bucket.treatment()) || bucket.treatment().reconciled()) continue;
    pieces.append_range(bucket.pieces());
  }
  std::ranges::sort(pieces);
  return pieces;
}

Script Weights::fetch_script() const {
  Script script;
  WeightTraffic traffic(*this, {}, script);
  for (const int piece : moving_pieces()) traffic.await(piece);
  for (const int chunk : shard_.chunks()) {
    const int bucket = plan_.chunks(chunk).bucket();
    if (plan_.buckets(bucket).treatment().reconciled()) continue;
    for (const int user : shard_.other_users(bucket)) {
      script.emplace_back(Transfer{kReclaim, {Traffic::kWeight, chunk, user}, shard_.value(chunk)});
    }
  }
  narrow_transfers(script, plan_);
  return script;
}

Script Weights::reconcile_script() const {
  Script script;
  std::map<int, int> uses;
  const std::vector<int> replicas = moving_pieces();
  for (const int replica : replicas) uses[plan_.pieces(replica).original()] = 1;
  WeightTraffic traffic(*this, uses, script);
  // In the order of a backward pass, which servers expect.
  for (const int replica : replicas | std::views::reverse) {
    const int original = plan_.pieces(replica).original();
    const auto users = static_cast<float>(plan_.buckets(plan_.pieces(original).bucket()).users_size());
    const Tensor negated = Tensor::like(value(replica));
    const Tensor difference = Tensor::like(negated);
    script.emplace_back(op::Activate{negated, value(replica), Activation::kScale, {-1}});
    script.emplace_back(op::Sum{difference, {value(original), negated}});
    const Tensor share = traffic.gradient(original);
    script.emplace_back(op::Activate{share, difference, Activation::kScale, {1 / users}});
    traffic.hand_in(original, share, {});
  }
  traffic.finish(/*reconciling=*/true);
  narrow_transfers(script, plan_);
  return script;
}

Script Weights::adopt_script() const {
  Script script;
  WeightTraffic traffic(*this, {}, script);
  for (const int replica : moving_pieces()) {
    const int original = plan_.pieces(replica).original();
    traffic.await(original);
    script.emplace_back(op::Sum{value(replica), {value(original)}});
  }
  narrow_transfers(script, plan_);
  return script;
}

WeightTraffic::WeightTraffic(const Weights& weights, std::map<int, int> uses, Script& script)
    : weights_(weights),
      plan_(weights.plan_),
      script_(script),
      update_(weights.shard_, script),
      uses_(std::move(uses)),
      awaited_(plan_.chunks_size()),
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

void WeightTraffic::await(int piece) {
  for (const int chunk : chunks_of(piece)) {
    if (!is_remote(chunk) || awaited_[chunk]) continue;
    awaited_[chunk] = true;
    script_.emplace_back(weights_.transfer(kRefresh, Traffic::kWeight, chunk));
  }
  const int bucket = plan_.pieces(piece).bucket();
  const auto table = weights_.remote_tables_.find(bucket);
  if (table == weights_.remote_tables_.end() || !awaited_tables_.insert(bucket).second) return;
  const RowParcel& reply = table->second.reply;
  script_.emplace_back(
      Transfer{kRefresh, RowParcel::edge(plan_, Traffic::kWeight, bucket, table->second.owner), reply.all()});
  script_.emplace_back(op::ScatterRows{weights_.value(piece), reply.values(), reply.rows(), false});
}

Tensor WeightTraffic::gradient(int piece) {
  if (!takes_shares(bucket_of(piece).treatment()) || goes_by_row(bucket_of(piece))) return {};
  // The gradient of a piece that stays is used at once, and is often fused away.
  if (chunks_of(piece).empty() || sums_.contains(piece)) return Tensor::like(weights_.value(piece));
  for (const int chunk : chunks_of(piece)) {
    if (!is_remote(chunk) || reclaimed_[chunk]) continue;
    reclaimed_[chunk] = true;
    script_.emplace_back(weights_.transfer(kReclaim, Traffic::kWeightGradient, chunk));
  }
  return weights_.view(weights_.gradients_, piece);
}

void WeightTraffic::hand_in(int piece, const Tensor& gradient, const TouchedRows& touched) {
  const int bucket = plan_.pieces(piece).bucket();
  if (!takes_shares(plan_.buckets(bucket).treatment())) return;
  const bool is_last = --uses_.at(piece) == 0;
  if (goes_by_row(plan_.buckets(bucket))) {
    if (std::vector<TouchedRows>& all = touched_[bucket]; touched.values) all.push_back(touched);
    if (is_last && weights_.remote_tables_.contains(bucket)) send_rows(bucket);
    return;
  }
  if (gradient && sums_.contains(piece)) {
    const Tensor earlier = sums_.at(piece);
    if (earlier.storage()->temporary) sums_[piece] = Tensor::like(earlier);
    script_.emplace_back(op::Sum{sums_.at(piece), {earlier, gradient}});
  } else if (gradient) {
    sums_[piece] = gradient;
  }
  if (!is_last) return;
  if (!sums_.contains(piece)) {
    const Tensor zeros = this->gradient(piece);
    script_.emplace_back(op::Sum{sums_[piece] = zeros, {}});
  }
  if (chunks_of(piece).empty()) update_.add_local(bucket, sums_.at(piece));
  for (const int chunk : chunks_of(piece)) {
    if (--unwritten_pieces_[chunk] > 0 || !is_remote(chunk)) continue;
    script_.emplace_back(weights_.transfer(kSend, Traffic::kWeightGradient, chunk));
  }
  reduce_complete_rounds();
}

bool WeightTraffic::is_remote(int chunk) const {
  const plan::Chunk& place = plan_.chunks(chunk);
  return place.owner() != weights_.worker_ && !plan_.buckets(place.bucket()).collective();
}

void WeightTraffic::reduce_complete_rounds() {
  for (; reduced_rounds_ < weights_.rounds_.size(); ++reduced_rounds_) {
    const std::vector<int>& round = weights_.rounds_[reduced_rounds_];
    if (std::ranges::any_of(round, [&](int chunk) { return unwritten_pieces_[chunk] > 0; })) return;
    script_.emplace_back(weights_.collective(Collective::Kind::kReduce, round));
  }
}

void WeightTraffic::send_rows(int bucket) {
  const auto& [owner, parcel, reply] = weights_.remote_tables_.at(bucket);
  const Edge edge = RowParcel::edge(plan_, Traffic::kWeightGradient, bucket, owner);
  script_.emplace_back(Transfer{kReclaim, edge, parcel.all()});
  join_rows(script_, {parcel.rows(), parcel.values()}, touched_.extract(bucket).mapped());
  script_.emplace_back(Transfer{kSend, edge, parcel.all()});
}

void WeightTraffic::finish(bool reconciling) {
  if (!weights_.rounds_.empty()) script_.emplace_back(Collective{Collective::Kind::kAwait});
  for (const auto& [bucket, touched] : touched_) update_.add_rows(bucket, touched);
  for (const int chunk : weights_.shard_.chunks()) {
    const plan::Chunk& place = plan_.chunks(chunk);
    if (plan_.buckets(place.bucket()).treatment().reconciled() != reconciling) continue;
    const auto gradients = weights_.gradients_.find(place.bucket());
    if (gradients != weights_.gradients_.end()) update_.add_chunk(chunk, gradients->second.slice(0, range_of(place)));
  }
  update_.finish();
  weights_.write_broadcasts(script_);
  defer_collectives(script_);
}

}  // namespace weft
