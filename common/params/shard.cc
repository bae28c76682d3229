#include "common/params/shard.h"

#include "common/error.h"
#include "common/params/initial_values.h"
#include "common/params/narrowing.h"
#include "common/params/updater.h"
#include "common/storage/array.h"

namespace weft {

Shard::Shard(const plan::Plan& plan, int node, Arena& arena, const std::map<int, Tensor>& buckets)
    : plan_(plan),
      node_(node),

      scalars_(arena.reserve({sizeof(UpdateScalars) / sizeof(float)})) {
  std::map<int, int64_t> bucket_sizes;
  std::map<int, Range> places;
  for (int index = 0; index < plan.chunks_size(); ++index) {
    const plan::Chunk& chunk = plan.chunks(index);
    if (chunk.owner() != node) continue;
    order_.push_back(index);
    int64_t& size = bucket_sizes[chunk.bucket()];
    places[index] = {size, size + range_of(chunk).size()};
    size = places[index].end;
  }
  for (const auto& [bucket, size] : bucket_sizes) {
    Holding& holding = by_bucket_[bucket];
    holding.value = buckets.contains(bucket) ? buckets.at(bucket) : arena.reserve({size});
    const int slots = state_slots(plan, plan.buckets(bucket).treatment());
    for (int slot = 0; slot < slots; ++slot) holding.state.push_back(arena.reserve({size}));
    if (goes_by_row(plan.buckets(bucket)) && !other_users(bucket).empty()) {
      replies_.try_emplace(bucket, plan, bucket, arena.reserve(RowParcel::reply_shape(plan, bucket)));
    }
  }
  for (const auto& [index, place] : places) {
    const plan::Chunk& chunk = plan.chunks(index);
    const Holding& whole = by_bucket_.at(chunk.bucket());
    Holding& holding = by_chunk_[index];
    holding.value = whole.value.slice(0, buckets.contains(chunk.bucket()) ? range_of(chunk) : place);
    for (const Tensor& state : whole.state) holding.state.push_back(state.slice(0, place));
  }
}

std::vector<Tensor> Shard::Holding::all() const {
  std::vector<Tensor> tensors = state;
  tensors.insert(tensors.begin(), value);
  return tensors;
}

std::vector<int> Shard::other_users(int bucket) const {
  if (plan_.buckets(bucket).collective()) return {};
  const auto& all = plan_.buckets(bucket).users();
  std::vector<int> users(all.begin(), all.end());
  std::erase(users, node_);
  return users;
}

Script Shard::publish_script() const {
  Script script;
  for (const int chunk : order_) {
    for (const int user : other_users(plan_.chunks(chunk).bucket())) {
      script.emplace_back(Transfer{Transfer::Kind::kSend, {Traffic::kWeight, chunk, user}, by_chunk_.at(chunk).value});
    }
  }
  for (const auto& [bucket, reply] : replies_) write_row_reply(script, bucket, false);
  narrow_transfers(script, plan_);
  return script;
}

void Shard::write_look_ahead(Script& script, int chunk, int updates, const Tensor& out) const {
  const Holding& holding = by_chunk_.at(chunk);
  script.emplace_back(op::Sum{out, {holding.value}});
  const plan::Treatment& treatment = plan_.buckets(plan_.chunks(chunk).bucket()).treatment();
  const UpdateRule rule = update_rule(plan_.updater(), treatment, plan_.cluster());
  const auto* sgd = std::get_if<rule::Momentum>(&rule);
  if (updates == 0 || sgd == nullptr) return;
  double velocities = 0;
  for (int update = 0; update < updates; ++update) velocities = (velocities + 1) * sgd->momentum;
  const double rate = velocities * update_settings(plan_.updater(), treatment, plan_.cluster()).rate_multiplier;
  script.emplace_back(op::Update{out, {}, {holding.state[0]}, scalars_, rule::Sgd{}, {static_cast<float>(rate)}});
}

void Shard::write_row_reply(Script& script, int bucket, bool for_next_step) const {
  const RowParcel& reply = replies_.at(bucket);
  script.emplace_back(
      op::GatherRows{reply.values(), by_bucket_.at(bucket).value.rows(reply.values().size(1)), reply.rows()});
  for (const int user : other_users(bucket)) {
    script.emplace_back(Transfer{Transfer::Kind::kSend, RowParcel::edge(plan_, Traffic::kWeight, bucket, user),
                                 reply.all(), for_next_step});
  }
}

void Shard::connect(Channels& channels) const {
  for (const int chunk : order_) {
    channels.inlet(stored_edge(chunk));
    channels.outlet(stored_edge(chunk));
  }
}

size_t Shard::largest_chunk_bytes() const {
  size_t bytes = 0;
  for (const auto& [chunk, holding] : by_chunk_) bytes = std::max(bytes, holding.value.bytes());
  return bytes;
}

void Shard::load(Machine& machine, const wire::Start& start) const {
  const Memory buffer = machine.device().allocate_staging(largest_chunk_bytes());
  for (const int chunk : order_) {
    const Tensor& value = by_chunk_.at(chunk).value;
    if (start.sends_weights()) {
      Channels::Inlet& inlet = machine.channels().inlet(stored_edge(chunk));
      for (const Tensor& tensor : start.sends_state() ? by_chunk_.at(chunk).all() : std::vector{value}) {
        machine.device().upload(tensor, machine.channels().receive(inlet, start.step(), tensor.bytes()));
        machine.device().synchronize();
        machine.channels().release(inlet);
      }
      continue;
    }
    const std::span drawn(reinterpret_cast<float*>(buffer.get()), value.count());
    std::ranges::fill(drawn, 0.0F);
    for_each_stretch(plan_, plan_.chunks(chunk), [&](int parameter, int64_t first, Range place) {
      draw_initial_values(plan_, parameter, first, drawn.subspan(place.begin, place.size()));
    });
    machine.device().upload(value, drawn.data());
    machine.device().synchronize();
  }
}

void Shard::begin_step(Device& device, const UpdateScalars& scalars) {
  host_scalars_ = scalars;
  device.upload(scalars_, &host_scalars_);
}

void Shard::end_step(Device& device, int64_t step) {
  device.download(&host_scalars_, scalars_);
  device.synchronize();
  if (host_scalars_.fault == 0) return;
  // Backward spreads the damage towards the inputs, so the last parameter that has any is nearest its cause.
  int last = 0;
  const Memory buffer = device.allocate_staging(largest_chunk_bytes());
  for (const auto& [chunk, holding] : by_chunk_) {
    for (const Tensor& tensor : holding.all()) {
      device.download(buffer.get(), tensor);
      device.synchronize();
      for_each_stretch(plan_, plan_.chunks(chunk), [&](int parameter, int64_t /*first*/, Range place) {
        const std::span stretch(reinterpret_cast<const float*>(buffer.get()) + place.begin, place.size());
        if (!all_finite(stretch)) last = std::max(last, parameter);
      });
    }
  }
  throw RunError(
      "the gradient or the update of {} is NaN or infinite at step {}; try a lower learning_rate, or clip_norm",
      plan_.parameters(last).name(), step + 1);
}

void Shard::save(Machine& machine, const wire::Order& order) const {
  for (const int chunk : order_) {
    Channels::Outlet& outlet = machine.channels().outlet(stored_edge(chunk));
    for (const Tensor& tensor : by_chunk_.at(chunk).all()) {
      // One buffer serves every chunk.
      machine.channels().send(outlet, order.end(), machine.courier().payload_of(tensor));
      machine.channels().reclaim(outlet);
      if (order.only_weights()) break;
    }
  }
}

}  // namespace weft
