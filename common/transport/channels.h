#pragma once

#include <condition_variable>
#include <map>
#include <mutex>
#include <optional>
#include <vector>

#include "common/error.h"
#include "common/transport/edge.h"
#include "common/transport/heartbeat.h"
#include "common/transport/port.h"

namespace weft {

// One node's edges during one job.
//
// An edge has one credit. Sending spends it, and it comes back when the receiver releases the tensor. So a sender
// can never run ahead of its receiver, and a returned credit also says that the sender's buffer is free again.
// Every wait ends in a LinkError that names the peer if its heartbeat stops, or when the job is aborted.
//
// One thread opens edges, sends and waits. Any thread may call deliver, beat and abort.
class Channels {
 public:
  struct Peer {
    std::string name;
    std::string address;
  };

  struct Outlet {
    Edge edge;
    int64_t sent = 0;
    int64_t released = 0;
  };

  struct Inlet {
    Edge edge;
    int64_t arrived = 0;
    int64_t released = 0;
    int64_t step = 0;
    Payload payload;
    // Of the last tensor released. Only the receiving thread uses it.
    int64_t released_step = -1;
  };

  // `peers` is by node number, and includes this node.
  Channels(Port& port, uint64_t generation, int self, std::vector<Peer> peers, double timeout_seconds);

  // Both ends must open an edge before anything is sent on it. Opening twice gives the same end.
  Outlet& outlet(const Edge& edge);
  Inlet& inlet(const Edge& edge);

  // Does not wait. The last tensor must have been reclaimed.
  void send(Outlet& outlet, int64_t step, Payload payload);
  // Waits until the receiver has released the last tensor sent, if any.
  void reclaim(Outlet& outlet);
  bool is_reclaimed(const Outlet& outlet);
  // Waits for the next tensor, which stays valid until it is released.
  const std::byte* receive(Inlet& inlet, int64_t step, size_t bytes);
  void release(Inlet& inlet);
  // Waits until a tensor has arrived on every inlet of some set, and returns the position of the first such set.
  size_t await_any(const std::vector<const std::vector<Inlet*>*>& sets);

  // Sends a control message, stamped with this job's generation and this node's number.
  void tell(int peer, wire::Envelope& envelope);
  // The same to every other node.
  void tell_all(wire::Envelope& envelope);

  void deliver(const wire::Envelope& envelope, Payload payload);
  // Once a heartbeat period.
  void beat();
  // Ends every wait, now and later. The first reason stands.
  void abort(const std::string& reason);
  // Aborts if an edge leads to this address, whose connection has broken; or if it is the port's own.
  void lose(const std::string& address);
  void throw_if_aborted();

  uint64_t generation() const { return generation_; }
  double timeout_seconds() const { return timeout_seconds_; }
  const std::string& name_of(int node) const { return peers_.at(node).name; }
  const TrafficBytes& bytes_sent() const { return bytes_sent_; }

 private:
  template <class Ready>
  void wait(std::unique_lock<std::mutex>& lock, const Edge& edge, const char* awaited, const Ready& ready);
  void accept(const wire::Envelope& envelope, Payload payload);
  void post(int peer, wire::Envelope& envelope, Payload payload);

  Port& port_;
  const uint64_t generation_;
  const int self_;
  const std::vector<Peer> peers_;
  const double timeout_seconds_;
  TrafficBytes bytes_sent_{};

  std::mutex mutex_;
  std::condition_variable changed_;
  std::map<Edge, Outlet> outlets_;
  std::map<Edge, Inlet> inlets_;
  // The peers that an edge leads to.
  std::map<int, Silence> neighbours_;
  // Only news on this edge wakes the waiting thread.
  std::optional<Edge> awaited_;
  bool awaits_any_ = false;
  std::optional<LinkError> abort_reason_;
};

}  // namespace weft
