#pragma once

#include <memory>
#include <optional>

#include "common/transport/channels.h"
#include "common/transport/inbox.h"
#include "proto/wire.pb.h"

namespace weft {

// A worker's or a server's part in one job. Constructing it does all the preparing, and opens every edge.
class Role {
 public:
  virtual ~Role() = default;
  virtual void run() = 0;
};

// The assignment and the channels outlive the role.
using RoleFactory = std::function<std::unique_ptr<Role>(const wire::Assignment&, Channels&)>;

// The channels of the node, or the coordinator, with this number.
std::shared_ptr<Channels> make_channels(Port& port, uint64_t generation, const wire::Assignment& assignment, int self);

// A member of a cluster, whether a thread or a process. It joins the coordinator and plays its role in each job that
// it is given. A failure inside a job is reported to the coordinator, and ends only that job.
class Node {
 public:
  Node(Network& network, plan::Node identity, std::string coordinator_address, RoleFactory make_role);

  // Returns when told to leave. Throws a RunError if the coordinator falls silent.
  void serve();
  // Makes serve() return. From any thread.
  void leave();

 private:
  void receive(wire::Envelope envelope, Payload payload);
  void beat();
  // Returns the message that ended the job.
  wire::Envelope take_part(const wire::Envelope& order);

  const plan::Node identity_;
  const std::string coordinator_address_;
  const RoleFactory make_role_;
  Inbox<wire::Envelope> orders_;

  std::mutex mutex_;
  std::shared_ptr<Channels> channels_;
  Silence coordinator_silence_;
  double timeout_seconds_;
  std::optional<std::string> fatal_error_;

  // Last, because their threads use the members above.
  std::unique_ptr<Port> port_;
  std::jthread heartbeat_;
};

}  // namespace weft
