#pragma once

#include <memory>
#include <optional>

#include "common/log.h"
#include "common/transport/channels.h"
#include "common/transport/inbox.h"
#include "proto/wire.pb.h"

namespace weft {

// A worker's or a server's part in one job. Constructing it does all the preparing, and opens every edge.
class Role {
 public:
  virtual ~Role() = default;
  virtual void start(const wire::Start& start) = 0;
  virtual void obey(const wire::Order& order) = 0;
  // What its device chose while it prepared.
  virtual proto::Strategy::Algorithms algorithms() { return {}; }
};

// What makes a node a worker or a server.
struct Duties {
  // The assignment and the channels outlive the role.
  std::function<std::unique_ptr<Role>(const wire::Assignment&, Channels&)> make_role;
  // Opens and checks a job's data, perhaps while another job runs. Only workers have data.
  std::function<plan::DataShape(const proto::Job&)> inspect;
  // For an assignment that has a probe. Only workers have layers.
  std::function<plan::Pace(const wire::Assignment&, Channels&)> time_layers;
};

// A member of a cluster, whether a thread, a child process or a process on another host. It offers itself to the
// coordinator with every heartbeat, so either may start or restart first, and plays its role in each job that it is
// given. A failure inside a job is reported to the coordinator, and ends only that job.
class Node {
 public:
  // The identity's rank and threads may be unset, for the coordinator to choose.
  Node(Network& network, const plan::Node& identity, std::string coordinator_address, Duties duties,
       Log log = log_nothing);
  ~Node();

  // Returns when told to leave. Throws an InputError if the coordinator refuses this node.
  void serve();
  // Makes serve() return. From any thread.
  void leave();
  // The same, once its job has saved its state and let it go. A second call does not wait for that.
  void retire();

 private:
  // An order from the coordinator and, for an assignment, the job's channels.
  struct Order {
    wire::Envelope envelope;
    std::shared_ptr<Channels> channels;
  };

  void receive(wire::Envelope envelope, Payload payload);
  void begin_job(wire::Envelope envelope);
  void end_job(const std::string& reason);
  void beat();
  void announce(bool leaving);
  // Returns the order that ended the job.
  Order take_part(const wire::Assignment& assignment, Channels& channels);
  void answer_inspections();

  const std::string coordinator_address_;
  const Duties duties_;
  const Log log_;
  Inbox<Order> orders_;
  // An empty one ends the inspector.
  Inbox<std::optional<wire::Request>> inspections_;

  std::mutex mutex_;
  wire::Member self_;
  // The current job's.
  std::shared_ptr<Channels> channels_;
  double job_timeout_seconds_ = 0;
  // Since the coordinator last counted this node in that job, and since it was heard at all.
  Silence job_silence_, coordinator_silence_;
  bool in_touch_ = false;

  // Last, because their threads use the members above.
  std::unique_ptr<Port> port_;
  std::jthread inspector_;
  std::jthread heartbeat_;
};

// The channels of the node, or the coordinator, with this number.
std::shared_ptr<Channels> make_channels(Port& port, uint64_t generation, const wire::Assignment& assignment, int self);

// Gives freed memory back to the system. Between jobs, since it makes the next allocations slow.
void release_free_memory();

}  // namespace weft
