#include "common/transport/channels.h"

#include "common/error.h"
#include "proto/wire.pb.h"

namespace weft {
namespace {

void fill(wire::Slot& slot, const Edge& edge, int64_t step, int64_t sequence) {
  slot.set_traffic(static_cast<uint32_t>(edge.traffic));
  slot.set_index(edge.index);
  slot.set_step(step);
  slot.set_sequence(sequence);
}

}  // namespace

Channels::Channels(Port& port, uint64_t generation, int self, std::vector<Peer> peers, double timeout_seconds)
    : port_(port), generation_(generation), self_(self), peers_(std::move(peers)), timeout_seconds_(timeout_seconds) {}

Channels::Outlet& Channels::outlet(const Edge& edge) {
  const std::scoped_lock lock(mutex_);
  neighbours_.try_emplace(edge.peer);
  return outlets_.try_emplace(edge, Outlet{edge}).first->second;
}

Channels::Inlet& Channels::inlet(const Edge& edge) {
  const std::scoped_lock lock(mutex_);
  neighbours_.try_emplace(edge.peer);
  return inlets_.try_emplace(edge, Inlet{edge}).first->second;
}

void Channels::send(Outlet& outlet, int64_t step, Payload payload) {
  wire::Envelope envelope;
  {
    const std::scoped_lock lock(mutex_);
    if (outlet.sent != outlet.released) throw std::logic_error("no credit for " + describe_cargo(outlet.edge));
    fill(*envelope.mutable_tensor(), outlet.edge, step, outlet.sent++);
  }
  bytes_sent_.at(static_cast<size_t>(outlet.edge.traffic)) += payload.bytes.size();
  post(outlet.edge.peer, envelope, std::move(payload));
}

void Channels::reclaim(Outlet& outlet) {
  std::unique_lock lock(mutex_);
  wait(lock, outlet.edge, "for it to take", [&] { return outlet.released == outlet.sent; });
}

bool Channels::is_reclaimed(const Outlet& outlet) {
  const std::scoped_lock lock(mutex_);
  return outlet.released == outlet.sent;
}

const std::byte* Channels::receive(Inlet& inlet, int64_t step, size_t bytes) {
  std::unique_lock lock(mutex_);
  wait(lock, inlet.edge, "for", [&] { return inlet.arrived > inlet.released; });
  if (inlet.step != step || inlet.payload.bytes.size() != bytes) {
    throw RunError("{} sent {} as {} bytes of step {}, but {} expected {} bytes of step {}",
                   peers_[inlet.edge.peer].name, describe_cargo(inlet.edge), inlet.payload.bytes.size(), inlet.step,
                   peers_[self_].name, bytes, step);
  }
  return inlet.payload.bytes.data();
}

size_t Channels::await_any(const std::vector<const std::vector<Inlet*>*>& sets) {
  std::unique_lock lock(mutex_);
  const auto is_empty = [](const Inlet* inlet) { return inlet->arrived == inlet->released; };
  const auto first_full = [&] {
    return std::ranges::find_if(sets, [&](const auto* set) { return std::ranges::none_of(*set, is_empty); });
  };
  // The deadline is on a peer that the first set lacks.
  while (first_full() == sets.end()) {
    const Inlet* missing = *std::ranges::find_if(*sets.front(), is_empty);
    awaits_any_ = true;
    wait(lock, missing->edge, "for", [&] { return !is_empty(missing) || first_full() != sets.end(); });
    awaits_any_ = false;
  }
  return first_full() - sets.begin();
}

void Channels::release(Inlet& inlet) {
  wire::Envelope envelope;
  {
    const std::scoped_lock lock(mutex_);
    inlet.payload = {};
    inlet.released_step = inlet.step;
    fill(*envelope.mutable_credit(), inlet.edge, inlet.step, inlet.released++);
  }
  tell(inlet.edge.peer, envelope);
}

void Channels::tell(int peer, wire::Envelope& envelope) { post(peer, envelope, {}); }

void Channels::tell_all(wire::Envelope& envelope) {
  for (int peer = 0; peer < std::ssize(peers_); ++peer) {
    if (peer != self_) tell(peer, envelope);
  }
}

// Never with the lock held: between threads, the receiver's deliver runs inside this call.
void Channels::post(int peer, wire::Envelope& envelope, Payload payload) {
  envelope.set_generation(generation_);
  envelope.set_from(self_);
  port_.send(peers_.at(peer).address, envelope, std::move(payload));
}

void Channels::deliver(const wire::Envelope& envelope, Payload payload) {
  if (envelope.generation() != generation_) return;
  const std::scoped_lock lock(mutex_);
  if (const auto neighbour = neighbours_.find(envelope.from()); neighbour != neighbours_.end()) {
    neighbour->second.reset();
  }
  if (envelope.has_tensor() || envelope.has_credit()) accept(envelope, std::move(payload));
}

void Channels::accept(const wire::Envelope& envelope, Payload payload) {
  const wire::Slot& slot = envelope.has_tensor() ? envelope.tensor() : envelope.credit();
  const Edge edge{static_cast<Traffic>(slot.traffic()), slot.index(), envelope.from()};
  const auto inlet = inlets_.find(edge);
  const auto outlet = outlets_.find(edge);
  if (envelope.has_tensor() && inlet != inlets_.end() && slot.sequence() == inlet->second.arrived &&
      inlet->second.arrived == inlet->second.released) {
    inlet->second.payload = std::move(payload);
    inlet->second.step = slot.step();
    ++inlet->second.arrived;
  } else if (envelope.has_credit() && outlet != outlets_.end() && slot.sequence() == outlet->second.released) {
    ++outlet->second.released;
  } else if (!abort_reason_) {
    abort_reason_.emplace(fmt::format("{} got a message from node {} that is out of order or not in the plan",
                                      peers_[self_].name, envelope.from()));
  }
  if (awaited_ == edge || awaits_any_ || abort_reason_) changed_.notify_one();
}

void Channels::beat() {
  std::vector<int> peers;
  {
    const std::scoped_lock lock(mutex_);
    for (auto& [peer, silence] : neighbours_) {
      silence.add_beat();
      peers.push_back(peer);
    }
  }
  changed_.notify_one();
  wire::Envelope envelope;
  envelope.mutable_heartbeat();
  for (const int peer : peers) tell(peer, envelope);
}

void Channels::abort(const std::string& reason) {
  const std::scoped_lock lock(mutex_);
  if (!abort_reason_) abort_reason_.emplace(reason);
  changed_.notify_one();
}

void Channels::lose(const std::string& address) {
  if (address == port_.address()) return abort(fmt::format("a tensor reached {} damaged", peers_[self_].name));
  const std::scoped_lock lock(mutex_);
  for (const auto& [peer, silence] : neighbours_) {
    if (peers_[peer].address != address || abort_reason_) continue;
    abort_reason_.emplace(fmt::format("the connection from {} to {} broke", peers_[self_].name, peers_[peer].name),
                          peer);
    changed_.notify_one();
  }
}

void Channels::throw_if_aborted() {
  const std::scoped_lock lock(mutex_);
  if (abort_reason_) throw LinkError(*abort_reason_);
}

template <class Ready>
void Channels::wait(std::unique_lock<std::mutex>& lock, const Edge& edge, const char* awaited, const Ready& ready) {
  if (ready()) return;
  // The peer may have opened its edges, and so begun its heartbeat to us, only just now.
  Silence& silence = neighbours_.at(edge.peer);
  silence.reset();
  awaited_ = edge;
  changed_.wait(lock, [&] { return ready() || abort_reason_ || silence.exceeds(timeout_seconds_); });
  awaited_.reset();
  if (ready()) return;
  if (abort_reason_) throw LinkError(*abort_reason_);
  throw LinkError(fmt::format("{} was silent for {} s while {} waited {} {}", peers_[edge.peer].name, timeout_seconds_,
                              peers_[self_].name, awaited, describe_cargo(edge)),
                  edge.peer);
}

}  // namespace weft
