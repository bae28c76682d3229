#include "common/node/node.h"

#include "common/error.h"
#include "common/plan_queries.h"

namespace weft {
namespace {

constexpr double kSecondsToFindCoordinator = 60;

}  // namespace

std::shared_ptr<Channels> make_channels(Port& port, uint64_t generation, const wire::Assignment& assignment, int self) {
  std::vector<Channels::Peer> peers;
  for (const std::string& name : node_names(assignment.plan())) {
    peers.push_back({name, assignment.addresses(static_cast<int>(peers.size()))});
  }
  return std::make_shared<Channels>(port, generation, self, std::move(peers),
                                    assignment.job().cluster().timeout_seconds());
}

Node::Node(Network& network, plan::Node identity, std::string coordinator_address, RoleFactory make_role)
    : identity_(std::move(identity)),
      coordinator_address_(std::move(coordinator_address)),
      make_role_(std::move(make_role)),
      timeout_seconds_(kSecondsToFindCoordinator),
      port_(network.open(name_of(identity_), std::bind_front(&Node::receive, this))),
      heartbeat_(start_heartbeat([this] { beat(); })) {}

void Node::serve() {
  wire::Envelope join;
  *join.mutable_join()->mutable_node() = identity_;
  join.mutable_join()->set_address(port_->address());
  port_->send(coordinator_address_, join);

  for (wire::Envelope order; !order.has_leave();) {
    order = orders_.pop();
    if (order.has_assignment()) order = take_part(order);
  }
  const std::scoped_lock lock(mutex_);
  if (fatal_error_) throw RunError("{}", *fatal_error_);
}

void Node::leave() {
  wire::Envelope order;
  order.mutable_leave();
  receive(order, {});
}

wire::Envelope Node::take_part(const wire::Envelope& order) {
  const wire::Assignment& assignment = order.assignment();
  const int coordinator = coordinator_number(assignment.plan());
  const std::shared_ptr<Channels> channels = make_channels(*port_, order.generation(), assignment, assignment.node());
  {
    const std::scoped_lock lock(mutex_);
    channels_ = channels;
    timeout_seconds_ = assignment.job().cluster().timeout_seconds();
  }

  wire::Envelope outcome;
  try {
    const std::unique_ptr<Role> role = make_role_(assignment, *channels);
    outcome.mutable_ready();
    channels->tell(coordinator, outcome);
    if (wire::Envelope next = orders_.pop(); !next.has_start()) return next;
    role->run();
    outcome.mutable_done()->mutable_bytes_sent()->Assign(channels->bytes_sent().begin(), channels->bytes_sent().end());
  } catch (const std::exception& error) {
    outcome.mutable_failure()->set_message(error.what());
    outcome.mutable_failure()->set_bad_input(dynamic_cast<const InputError*>(&error) != nullptr);
  }
  channels->tell(coordinator, outcome);
  return orders_.pop();
}

void Node::receive(wire::Envelope envelope, Payload payload) {
  const std::scoped_lock lock(mutex_);
  const bool ends_job = envelope.has_end() || envelope.has_leave();
  const bool is_order = ends_job || envelope.has_assignment() || envelope.has_start();
  // Heartbeats between a job's nodes carry its generation; the coordinator's own do not.
  if (is_order || (envelope.has_heartbeat() && envelope.generation() == 0)) coordinator_silence_.reset();
  if (channels_) channels_->deliver(envelope, std::move(payload));
  if (channels_ && ends_job) std::exchange(channels_, nullptr)->abort("the job was stopped");
  if (is_order) orders_.push(std::move(envelope));
}

void Node::beat() {
  std::shared_ptr<Channels> channels;
  bool abandoned = false;
  {
    const std::scoped_lock lock(mutex_);
    channels = channels_;
    coordinator_silence_.add_beat();
    abandoned = !fatal_error_ && coordinator_silence_.exceeds(timeout_seconds_);
    if (abandoned) {
      fatal_error_ =
          fmt::format("{} heard nothing from the coordinator for {} s", name_of(identity_), timeout_seconds_);
    }
  }
  if (abandoned) leave();
  if (channels) channels->beat();
  wire::Envelope alive;
  alive.set_alive(port_->address());
  port_->send(coordinator_address_, alive);
}

}  // namespace weft
