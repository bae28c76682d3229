#include "common/params/shard_update.h"

#include <set>

#include "common/params/updater.h"

namespace weft {
namespace {

using enum Transfer::Kind;

void append(Script& script, const Script& more) { script.append_range(more); }

// Those whose gradients count towards one norm with this node's.
std::vector<int> fellow_owners(const plan::Plan& plan, int node) {
  const int group = plan.cluster().has_local_steps() ? turn_of(plan.cluster(), node) : 0;
  std::set<int> owners;
  for (const plan::Chunk& chunk : plan.chunks()) {
    const plan::Treatment& treatment = plan.buckets(chunk.bucket()).treatment();
    if (takes_gradients(treatment) && treatment.group() == group) owners.insert(chunk.owner());
  }
  return {owners.begin(), owners.end()};
}

}  // namespace

void join_rows(Script& script, const TouchedRows& whole, const std::vector<TouchedRows>& parts) {
  Range place;
  for (const TouchedRows& part : parts) {
    place = {place.end, place.end + part.values.size(0)};
    script.emplace_back(op::Copy{whole.rows.ids.slice(0, place), part.rows.ids});
    script.emplace_back(op::Copy{whole.values.slice(0, place), part.values});
  }
  place = {place.end, whole.values.size(0)};
  if (place.empty()) return;
  script.emplace_back(op::Sum{whole.rows.ids.slice(0, place), {}});
  script.emplace_back(op::Sum{whole.values.slice(0, place), {}});
}

ShardUpdate::Pending ShardUpdate::begin(int bucket, const Shard::Holding& holding) const {
  const plan::Treatment& treatment = plan_.buckets(bucket).treatment();
  return {.update = {holding.value,
                     holding.state,
                     {},
                     shard_.scalars_,
                     update_rule(plan_.updater(), treatment, plan_.cluster()),
                     update_settings(plan_.updater(), treatment, plan_.cluster())}};
}

void ShardUpdate::add_chunk(int chunk, const Tensor& own) {
  const int bucket = plan_.chunks(chunk).bucket();
  Pending pending = begin(bucket, shard_.by_chunk_.at(chunk));
  const Tensor value = pending.update.value;
  Script releases;
  for (const int user : plan_.buckets(bucket).users()) {
    if (turn_ && turn_of(plan_.cluster(), user) != turn_) continue;
    // The others' shares have been added to its own.
    if (plan_.buckets(bucket).collective() && user != shard_.node_) continue;
    const Tensor& share = pending.update.shares.emplace_back(user == shard_.node_ ? own : Tensor(value.shape()));
    if (user == shard_.node_) continue;
    const Edge gradients{Traffic::kWeightGradient, chunk, user};
    const Edge weights{Traffic::kWeight, chunk, user};
    script_.emplace_back(Transfer{kBorrow, gradients, share});
    releases.emplace_back(Transfer{kRelease, gradients, share});
    if (turn_) continue;
    pending.before.emplace_back(Transfer{kReclaim, weights, value});
    pending.after.emplace_back(Transfer{kSend, weights, value, /*for_next_step=*/true});
  }
  submit(bucket, std::move(pending), releases);
}

void ShardUpdate::add_local(int bucket, const Tensor& gradient) {
  Pending pending = begin(bucket, shard_.by_bucket_.at(bucket));
  pending.update.shares = {gradient};
  submit(bucket, std::move(pending), {});
}

void ShardUpdate::add_rows(int bucket, const std::vector<TouchedRows>& own) {
  const plan::Bucket& table = plan_.buckets(bucket);
  const Box box = RowParcel::table_box(plan_, bucket);
  std::vector<TouchedRows> shares;
  Script releases;
  for (int i = 0; i < table.users_size(); ++i) {
    if (table.users(i) == shard_.node_) {
      shares.append_range(own);
      continue;
    }
    const RowParcel parcel(plan_, bucket, Tensor(RowParcel::shape(plan_, bucket, table.touched_rows(i))));
    const Edge edge = RowParcel::edge(plan_, Traffic::kWeightGradient, bucket, table.users(i));
    script_.emplace_back(Transfer{kBorrow, edge, parcel.all()});
    releases.emplace_back(Transfer{kRelease, edge, parcel.all()});
    shares.push_back({parcel.rows(), parcel.values()});
  }
  const auto new_rows = [&](int64_t count) {
    return TouchedRows{{Tensor({count}, Layout::kRowMajor, DataType::kInt32), box[0].begin},
                       Tensor({count, box[1].size()})};
  };
  const auto reply = shard_.replies_.find(bucket);
  const bool travels = reply != shard_.replies_.end();
  int64_t count = 0;
  for (const TouchedRows& share : shares) count += share.values.size(0);
  count = travels ? reply->second.values().size(0) : std::max<int64_t>(count, 1);
  const bool is_whole = shares.size() == 1 && shares[0].values.size(0) == count;
  const TouchedRows all = is_whole ? shares[0] : new_rows(count);
  if (!is_whole) join_rows(script_, all, shares);
  const TouchedRows merged = new_rows(count);
  script_.emplace_back(op::MergeRows{merged.rows.ids, merged.values, all.values, all.rows, box[0].size()});
  append(script_, releases);

  Pending pending = begin(bucket, shard_.by_bucket_.at(bucket));
  pending.update.shares = {merged.values};
  pending.update.rows = merged.rows;
  if (travels) {
    for (const int user : shard_.other_users(bucket)) {
      pending.after.emplace_back(
          Transfer{kReclaim, RowParcel::edge(plan_, Traffic::kWeight, bucket, user), reply->second.all()});
    }
    pending.after.emplace_back(op::Copy{reply->second.rows().ids, merged.rows.ids});
    shard_.write_row_reply(pending.after, bucket, true);
    // The whole table went out at the start, from where it is now updated.
    for (const int chunk : shard_.order_) {
      if (plan_.chunks(chunk).bucket() != bucket) continue;
      for (const int user : shard_.other_users(bucket)) {
        pending.before.emplace_back(
            Transfer{kReclaim, {Traffic::kWeight, chunk, user}, shard_.by_chunk_.at(chunk).value});
      }
    }
  }
  submit(bucket, std::move(pending), {});
}

void ShardUpdate::submit(int bucket, Pending pending, const Script& releases) {
  if (!plan_.updater().has_clip_norm() || !takes_gradients(plan_.buckets(bucket).treatment())) {
    pending.after.insert(pending.after.begin(), releases.begin(), releases.end());
    return write(pending);
  }
  std::vector<Tensor>& shares = pending.update.shares;
  if (!releases.empty()) {
    const Tensor sum(shares[0].shape());
    script_.emplace_back(op::Sum{sum, shares});
    append(script_, releases);
    shares = {sum};
  }
  script_.emplace_back(op::SumSquares{squares_.emplace_back(Shape{1}), shares[0]});
  clipped_.push_back(std::move(pending));
}

void ShardUpdate::write(const Pending& pending) {
  append(script_, pending.before);
  script_.emplace_back(pending.update);
  append(script_, pending.after);
}

void ShardUpdate::finish() {
  if (clipped_.empty()) return;
  const Tensor own({1});
  const Tensor squared_norm({1});
  script_.emplace_back(op::Sum{own, squares_});
  const std::vector<Tensor> all =
      all_gather(script_, own, Traffic::kGradientNorm, 0, shard_.node_, fellow_owners(plan_, shard_.node_));
  script_.emplace_back(op::Sum{squared_norm, all});
  for (Pending& pending : clipped_) {
    pending.update.squared_norm = squared_norm;
    write(pending);
  }
}

}  // namespace weft
