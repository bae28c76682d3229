#include "common/node/node.h"

#include <malloc.h>

#include "common/device/cpu/cpu_device.h"
#include "common/error.h"
#include "common/host.h"
#include "common/node/surveyor.h"
#include "common/plan_queries.h"
#include "common/transport/client.h"

namespace weft {
namespace {

wire::Member describe_self(const plan::Node& identity) {
  wire::Member self;
  *self.mutable_node() = identity;
  self.set_host_name(host_name());
  self.set_instance(random_token());
  self.set_machine(machine_identity());
  self.set_machine_cores(machine_cores());
  self.set_cores(usable_cores());
  self.set_machine_memory(machine_memory());
  self.set_memory(usable_memory());
  self.set_multiplies_bfloat16(cpu_multiplies_bfloat16());
  return self;
}

// The coordinator, and a worker inside its process, may listen on every interface and not know their own name. They
// are wherever this node found the coordinator.
void locate_coordinator(wire::Assignment& assignment, const std::string& coordinator_address) {
  constexpr std::string_view kAnyInterface = "tcp://0.0.0.0:";
  for (std::string& address : *assignment.mutable_addresses()) {
    if (!address.starts_with(kAnyInterface)) continue;
    address.replace(0, kAnyInterface.size(), coordinator_address.substr(0, coordinator_address.rfind(':') + 1));
  }
  assignment.set_addresses(coordinator_number(assignment.plan()), coordinator_address);
}

}  // namespace

std::shared_ptr<Channels> make_channels(Port& port, uint64_t generation, const wire::Assignment& assignment, int self) {
  std::vector<Channels::Peer> peers;
  for (const std::string& name : node_names(assignment.plan())) {
    peers.push_back({name, assignment.addresses(static_cast<int>(peers.size()))});
  }
  return std::make_shared<Channels>(port, generation, self, std::move(peers),
                                    assignment.job().cluster().timeout_seconds());
}

void release_free_memory() {
  // Under a preloaded allocator this call is what starts glibc's own, which two threads must not do at once.
  static std::mutex one_at_a_time;
  const std::scoped_lock lock(one_at_a_time);
  malloc_trim(0);
}

Node::Node(Network& network, const plan::Node& identity, std::string coordinator_address, Duties duties, Log log)
    : coordinator_address_(std::move(coordinator_address)),
      duties_(std::move(duties)),
      log_(std::move(log)),
      self_(describe_self(identity)),
      port_(network.open(name_of(identity), std::bind_front(&Node::receive, this))),
      inspector_([this] { answer_inspections(); }) {
  self_.set_address(port_->address());
}

Node::~Node() { inspections_.push(std::nullopt); }

void Node::serve() {
  announce(false);
  heartbeat_ = start_heartbeat([this] { beat(); });
  Order order = orders_.pop();
  while (!order.envelope.has_leave()) {
    if (!order.channels) {
      order = orders_.pop();
      continue;
    }
    order = take_part(order.envelope.assignment(), *order.channels);
    port_->keep_only({coordinator_address_});
    release_free_memory();
  }
  heartbeat_ = {};
  announce(true);
  if (order.envelope.leave().bad_input()) throw_failure(order.envelope.leave());
}

void Node::leave() {
  wire::Envelope order;
  order.mutable_leave();
  receive(order, {});
}

void Node::retire() {
  std::unique_lock lock(mutex_);
  const bool can_wait = channels_ && !self_.retiring();
  self_.set_retiring(true);
  lock.unlock();
  can_wait ? announce(false) : leave();
}

Node::Order Node::take_part(const wire::Assignment& assignment, Channels& channels) {
  const int coordinator = coordinator_number(assignment.plan());
  log_(fmt::format("{}{} of {}", assignment.has_probe() ? "measuring as " : "", channels.name_of(assignment.node()),
                   assignment.job().name()));
  wire::Envelope outcome;
  try {
    channels.throw_if_aborted();
    const std::unique_ptr<Role> role =
        assignment.has_probe() ? make_surveyor(assignment, channels, duties_) : duties_.make_role(assignment, channels);
    *outcome.mutable_ready()->mutable_algorithms() = role->algorithms();
    channels.tell(coordinator, outcome);
    int64_t step = -1;
    for (bool last = false; !last;) {
      Order next = orders_.pop();
      if (next.envelope.has_start()) {
        role->start(next.envelope.start());
        step = next.envelope.start().step();
        continue;
      }
      if (!next.envelope.has_order()) return next;
      const wire::Order& order = next.envelope.order();
      if (std::exchange(step, order.end()) != order.begin()) throw LinkError("an order from the coordinator was lost");
      role->obey(order);
      last = order.last();
    }
    outcome.mutable_done()->mutable_bytes_sent()->Assign(channels.bytes_sent().begin(), channels.bytes_sent().end());
  } catch (const std::exception& error) {
    *outcome.mutable_failure() = to_failure(error);
  }
  log_(outcome.has_done() ? "done" : outcome.failure().message());
  channels.tell(coordinator, outcome);
  return orders_.pop();
}

void Node::answer_inspections() {
  while (const std::optional<wire::Request> request = inspections_.pop()) {
    wire::Envelope envelope;
    wire::Reply& reply = *envelope.mutable_reply();
    reply.set_serial(request->serial());
    reply.set_route(request->route());
    try {
      *reply.mutable_data_shape() = duties_.inspect(request->inspect());
    } catch (const std::exception& error) {
      *reply.mutable_failure() = to_failure(error);
    }
    port_->send(coordinator_address_, envelope);
  }
}

void Node::receive(wire::Envelope envelope, Payload payload) {
  const std::scoped_lock lock(mutex_);
  const bool for_this_job = channels_ && envelope.generation() == channels_->generation();
  if (for_this_job) channels_->deliver(envelope, std::move(payload));
  if (envelope.has_broken()) {
    if (channels_) channels_->lose(envelope.broken());
    if (envelope.broken() == coordinator_address_) self_.set_breaks(self_.breaks() + 1);
  }
  if (envelope.has_roll_call()) {
    coordinator_silence_.reset();
    if (for_this_job) job_silence_.reset();
    if (!std::exchange(in_touch_, true)) log_("joined the coordinator at " + describe_address(coordinator_address_));
  }
  if (envelope.has_inspection() && duties_.inspect) inspections_.push(envelope.inspection());
  // An assignment may have been meant for the process that had this address before.
  const bool assigned = envelope.has_assignment() && envelope.assignment().instance() == self_.instance();
  if (assigned || envelope.has_leave() || (envelope.has_end() && for_this_job)) end_job("the job was stopped");
  if (assigned) {
    begin_job(std::move(envelope));
  } else if (envelope.has_leave() || ((envelope.has_start() || envelope.has_order()) && for_this_job)) {
    orders_.push({std::move(envelope)});
  }
}

// With the lock held, here and in end_job. The job counts as begun at once, even if the last is still winding down.
void Node::begin_job(wire::Envelope envelope) {
  wire::Assignment& assignment = *envelope.mutable_assignment();
  locate_coordinator(assignment, coordinator_address_);
  channels_ = make_channels(*port_, envelope.generation(), assignment, assignment.node());
  job_timeout_seconds_ = assignment.job().cluster().timeout_seconds();
  job_silence_.reset();
  orders_.push({std::move(envelope), channels_});
}

void Node::end_job(const std::string& reason) {
  if (!channels_) return;
  std::exchange(channels_, nullptr)->abort(reason);
  Order order;
  if (self_.retiring()) order.envelope.mutable_leave();
  orders_.push(order);
}

void Node::beat() {
  std::unique_lock lock(mutex_);
  job_silence_.add_beat();
  coordinator_silence_.add_beat();
  if (job_silence_.exceeds(job_timeout_seconds_)) end_job("the coordinator has fallen silent, or forgotten the job");
  const std::shared_ptr<Channels> channels = channels_;
  const bool redial = !channels && coordinator_silence_.exceeds(kMemberTimeoutSeconds);
  if (redial) {
    coordinator_silence_.reset();
    in_touch_ = false;
    log_(fmt::format("waiting for the coordinator at {}, which must hold the same secret and be able to reach {}",
                     describe_address(coordinator_address_), describe_address(self_.address())));
  }
  lock.unlock();
  // The old connection may be dead without knowing it, and holds every heartbeat since.
  if (redial) port_->keep_only({});
  if (channels) channels->beat();
  announce(false);
}

void Node::announce(bool leaving) {
  wire::Envelope envelope;
  envelope.set_protocol(kProtocolVersion);
  {
    const std::scoped_lock lock(mutex_);
    self_.set_generation(channels_ ? channels_->generation() : 0);
    self_.set_leaving(leaving);
    *envelope.mutable_member() = self_;
  }
  port_->send(coordinator_address_, envelope);
}

}  // namespace weft
