#include "common/params/shard.h"

#include "common/params/initial_values.h"
#include "common/params/updater.h"

namespace weft {

Shard::Shard(const plan::Plan& plan, int node, Arena& arena, const std::map<int, Tensor>& buckets)
    : plan_(plan),
      node_(node),
      rule_(update_rule(plan.updater())),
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
    for (int slot = 0; slot < state_slots(rule_); ++slot) holding.state.push_back(arena.reserve({size}));
  }
  for (const auto& [index, place] : places) {
    const plan::Chunk& chunk = plan.chunks(index);
    const Holding& whole = by_bucket_.at(chunk.bucket());
    Holding& holding = by_chunk_[index];
    holding.value = whole.value.slice(0, buckets.contains(chunk.bucket()) ? range_of(chunk) : place);
    for (const Tensor& state : whole.state) holding.state.push_back(state.slice(0, place));
  }
}

std::vector<int> Shard::other_users(int chunk) const {
  const auto& all = plan_.buckets(plan_.chunks(chunk).bucket()).users();
  std::vector<int> users(all.begin(), all.end());
  std::erase(users, node_);
  return users;
}

Script Shard::publish_script() const {
  Script script;
  for (const int chunk : order_) {
    for (const int user : other_users(chunk)) {
      script.emplace_back(Transfer{Transfer::Kind::kSend, {Traffic::kWeight, chunk, user}, by_chunk_.at(chunk).value});
    }
  }
  return script;
}

void Shard::write_update(Script& script, int chunk, const Tensor& own_share) const {
  using enum Transfer::Kind;
  const Holding& holding = by_chunk_.at(chunk);
  op::Update update{holding.value, holding.state, {}, scalars_, rule_};
  Script afterwards;
  for (const int user : plan_.buckets(plan_.chunks(chunk).bucket()).users()) {
    if (user == node_) {
      update.shares.push_back(own_share);
      continue;
    }
    const Edge gradients{Traffic::kWeightGradient, chunk, user};
    const Edge weights{Traffic::kWeight, chunk, user};
    const Tensor& share = update.shares.emplace_back(holding.value.shape());
    script.emplace_back(Transfer{kBorrow, gradients, share});
    script.emplace_back(Transfer{kReclaim, weights, holding.value});
    afterwards.emplace_back(Transfer{kRelease, gradients, share});
    afterwards.emplace_back(Transfer{kSend, weights, holding.value, /*for_next_step=*/true});
  }
  script.emplace_back(std::move(update));
  script.insert(script.end(), afterwards.begin(), afterwards.end());
}

void Shard::write_local_update(Script& script, int bucket, const Tensor& gradient) const {
  const Holding& holding = by_bucket_.at(bucket);
  script.emplace_back(op::Update{holding.value, holding.state, {gradient}, scalars_, rule_});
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

void Shard::load(Machine& machine) const {
  const Memory buffer = machine.device().allocate_staging(largest_chunk_bytes());
  for (const int chunk : order_) {
    const Tensor& value = by_chunk_.at(chunk).value;
    if (plan_.sends_initial_weights()) {
      Channels::Inlet& inlet = machine.channels().inlet(stored_edge(chunk));
      machine.device().upload(value, machine.channels().receive(inlet, 0, value.bytes()));
      machine.device().synchronize();
      machine.channels().release(inlet);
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

void Shard::begin_step(Device& device, int64_t step) {
  host_scalars_ = update_scalars(plan_.updater(), step);
  device.upload(scalars_, &host_scalars_);
}

void Shard::save(Machine& machine, int64_t step) const {
  const Memory buffer = machine.device().allocate_staging(largest_chunk_bytes());
  for (const int chunk : order_) {
    const Tensor& value = by_chunk_.at(chunk).value;
    machine.device().download(buffer.get(), value);
    machine.device().synchronize();
    Channels::Outlet& outlet = machine.channels().outlet(stored_edge(chunk));
    machine.channels().send(outlet, step, {{buffer.get(), value.bytes()}, buffer});
    machine.channels().reclaim(outlet);
  }
}

}  // namespace weft
