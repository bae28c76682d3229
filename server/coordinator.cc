#include "server/coordinator.h"

#include <absl/cleanup/cleanup.h>
#include <fmt/ranges.h>

#include "common/clock.h"
#include "common/error.h"
#include "common/plan_queries.h"
#include "common/text.h"
#include "common/transport/client.h"

namespace weft {
namespace {

wire::Failure loss_of(const wire::Member& member, const std::string& fate) {
  return to_failure(LinkError(describe_member(member) + " " + fate));
}

wire::Failure other_protocol(uint32_t theirs) {
  return to_failure(InputError(
      "this weft speaks protocol version {}, but the coordinator speaks version {}; run the same release on every host",
      theirs, kProtocolVersion));
}

// The coordinator's side of an assignment that has probes. The result is by node number.
std::vector<plan::Survey::Node> lead_probes(size_t nodes, Channels& channels,
                                            const std::function<wire::Envelope()>& next_event) {
  for (size_t ready = 0; ready < nodes;) ready += next_event().has_ready() ? 1 : 0;
  wire::Envelope order;
  order.mutable_start();
  channels.tell_all(order);
  order.mutable_order()->set_last(true);
  channels.tell_all(order);
  std::vector<plan::Survey::Node> findings(nodes);
  for (size_t done = 0; done < nodes;) {
    const wire::Envelope event = next_event();
    if (event.has_report()) findings.at(event.from()) = event.report().findings();
    done += event.has_done() ? 1 : 0;
  }
  return findings;
}

// A node that joined over loopback listens only there, where the nodes of other hosts would wait for it in vain.
void check_reach(const Team& team) {
  const auto on_loopback = [](const wire::Member& member) { return member.address().starts_with("tcp://127."); };
  const auto hidden = std::ranges::find_if(team.members, on_loopback);
  for (const wire::Member& member : team.members) {
    if (hidden == team.members.end() || member.host_name() == hidden->host_name()) continue;
    throw RunError("{} cannot reach {}; start that one with --join and the coordinator's public address",
                   describe_member(member), describe_member(*hidden));
  }
}

}  // namespace

// While it lasts, these members' silence or leaving fails the job.
class Coordinator::Engagement {
 public:
  Engagement(Coordinator& coordinator, const std::vector<wire::Member>& members, const proto::Job& job,
             std::shared_ptr<Channels> channels, bool has_run = false)
      : coordinator_(coordinator) {
    const std::scoped_lock lock(coordinator.mutex_);
    for (const wire::Member& member : members) coordinator.seats_.push_back({member, {}});
    coordinator.timeout_seconds_ = job.cluster().timeout_seconds();
    coordinator.channels_ = std::move(channels);
    coordinator.has_run_ = has_run;
    coordinator.events_.push({});  // in case it has failed already
  }

  ~Engagement() {
    const std::scoped_lock lock(coordinator_.mutex_);
    coordinator_.seats_.clear();
    coordinator_.trouble_.reset();
    coordinator_.channels_.reset();
  }

 private:
  Coordinator& coordinator_;
};

Coordinator::Coordinator(Network& network, Log log, Desk desk)
    : log_(std::move(log)),
      desk_(std::move(desk)),
      port_(network.open("coordinator", std::bind_front(&Coordinator::receive, this))),
      desk_thread_([this] { work_desk(); }),
      heartbeat_(start_heartbeat([this] { beat(); })) {}

Coordinator::~Coordinator() { mail_.push(std::nullopt); }

Team Coordinator::choose_team(const Quota& quota) {
  const std::scoped_lock lock(mutex_);
  return roster_.choose(quota);
}

void Coordinator::list_members(wire::Reply& status) {
  const std::scoped_lock lock(mutex_);
  for (const wire::Member& member : roster_.all()) *status.add_members() = member;
}

void Coordinator::pause() {
  std::unique_lock lock(mutex_);
  waiting_ = true;
  lock.unlock();
  next_event();
}

void Coordinator::call_roll() {
  const auto deadline = Clock::now() + 3 * kHeartbeatPeriod;
  std::unique_lock lock(mutex_);
  roster_.doubt_all();
  while (roster_.has_doubts() && Clock::now() < deadline) {
    lock.unlock();
    pause();
    lock.lock();
  }
}

Team Coordinator::await_team(int workers, int servers, std::optional<double> seconds) {
  const auto start = Clock::now();
  for (double next_notice = 1;; pause()) {
    Team team = choose_team({workers, servers});
    if (team.missing.empty()) return team;
    const double waited = seconds_since(start);
    if (seconds && waited > *seconds)
      throw RunError("{} did not join within {} s", fmt::join(team.missing, ", "), *seconds);
    if (waited < next_notice) continue;
    log_(fmt::format("waiting for {} to join", fmt::join(team.missing, ", ")));
    next_notice = waited + kMemberTimeoutSeconds;
  }
}

plan::DataShape Coordinator::inspect(const proto::Job& job, const wire::Member& worker) {
  const Engagement engagement(*this, {worker}, job, nullptr);
  wire::Envelope question;
  question.mutable_inspection()->set_serial(random_token());
  *question.mutable_inspection()->mutable_inspect() = job;
  port_->send(worker.address(), question);
  wire::Envelope answer;
  while (answer.reply().serial() != question.inspection().serial()) answer = next_event();
  if (answer.reply().has_failure()) throw_failure(answer.reply().failure());
  return answer.reply().data_shape();
}

Outcome Coordinator::run(const Run& run, const Team& team) {
  wire::Assignment assignment;
  *assignment.mutable_job() = run.job;
  *assignment.mutable_plan() = run.plan;
  Outcome outcome;
  engage(
      std::move(assignment), team, run.has_run, [](wire::Assignment&) {},
      [&](Channels& channels, const NextEvent& next) { outcome = lead_training(run, channels, next); });
  return outcome;
}

plan::Survey Coordinator::survey(const proto::Job& job, const plan::DataShape& data, const Team& team, bool has_run) {
  const auto measure = [&](const wire::Assignment& assignment, const std::vector<wire::Probe>& probes) {
    std::vector<plan::Survey::Node> findings;
    const auto adapt = [&](wire::Assignment& own) { *own.mutable_probe() = probes[own.node()]; };
    engage(assignment, team, has_run, adapt,
           [&](Channels& channels, const NextEvent& next) { findings = lead_probes(probes.size(), channels, next); });
    return findings;
  };
  return surveys_.survey(job, data, team, measure);
}

void Coordinator::engage(wire::Assignment common, const Team& team, bool has_run,
                         const std::function<void(wire::Assignment&)>& adapt,
                         const std::function<void(Channels&, const NextEvent&)>& lead) {
  check_reach(team);
  wire::Envelope order;
  wire::Assignment& assignment = *order.mutable_assignment() = std::move(common);
  const int nodes = assignment.plan().nodes_size();
  for (const wire::Member& member : team.members) assignment.add_addresses(member.address());
  assignment.add_addresses(address());

  const auto channels = make_channels(*port_, random_token(), assignment, coordinator_number(assignment.plan()));
  const Engagement engagement(*this, team.members, assignment.job(), channels, has_run);
  const absl::Cleanup end_job = [&] {
    order.mutable_end();
    channels->tell_all(order);
  };
  for (int node = 0; node < nodes; ++node) {
    assignment.set_node(node);
    assignment.set_instance(team.members[node].instance());
    adapt(assignment);
    channels->tell(node, order);
  }
  try {
    lead(*channels, [&] {
      wire::Envelope event = next_event();
      return event.generation() == channels->generation() ? event : wire::Envelope();
    });
  } catch (const LinkError&) {
    // A wait on an edge knows only that it was ended.
    throw_if_failed();
    throw;
  }
}

wire::Envelope Coordinator::next_event() {
  wire::Envelope event = events_.pop();
  throw_if_failed();
  return event;
}

void Coordinator::throw_if_failed() {
  const std::scoped_lock lock(mutex_);
  if (failure_) throw RunError("{}", *failure_);
  if (interruption_ && (!channels_ || trouble_)) throw RunError("{}", *interruption_);
  if (trouble_) throw_failure(*trouble_);
}

void Coordinator::fail(const std::string& reason) {
  const std::scoped_lock lock(mutex_);
  if (!failure_) failure_ = reason;
  if (channels_) channels_->abort(reason);
  events_.push({});
}

void Coordinator::interrupt(const std::string& reason) {
  std::unique_lock lock(mutex_);
  const bool again = std::exchange(interruption_, reason).has_value();
  events_.push({});
  lock.unlock();
  if (again) fail(reason);
}

bool Coordinator::wants_stop() {
  const std::scoped_lock lock(mutex_);
  return interruption_ || std::ranges::any_of(seats_, [](const Seat& seat) { return seat.member.retiring(); });
}

void Coordinator::forgive() {
  const std::scoped_lock lock(mutex_);
  failure_.reset();
  interruption_.reset();
}

// With the lock held, here and in hear.
void Coordinator::record_trouble(wire::Failure trouble) {
  if (trouble_) return;
  if (channels_) channels_->abort(trouble.message());
  trouble_ = std::move(trouble);
  events_.push({});
}

void Coordinator::hear(const wire::Member& member) {
  const bool had_doubts = roster_.has_doubts();
  const bool is_new = roster_.hear(member);
  if (is_new) log_(describe_member(member) + " joined");
  if (waiting_ && (is_new || had_doubts)) events_.push({});
  for (Seat& seat : seats_) {
    // A node that is alive but does not know of the job is of no more use to it than a dead one.
    const bool in_job = !channels_ || member.generation() == channels_->generation();
    if (seat.member.instance() != member.instance()) continue;
    if (in_job) seat.silence.reset();
    seat.member.set_retiring(member.retiring());
    if (member.breaks() > seat.member.breaks())
      record_trouble(loss_of(seat.member, "lost its connection to the coordinator"));
  }
}

void Coordinator::dismiss() {
  std::unique_lock lock(mutex_);
  const std::vector<wire::Member> members = roster_.all();
  lock.unlock();
  wire::Envelope order;
  order.mutable_leave();
  for (const wire::Member& member : members) port_->send(member.address(), order);
}

void Coordinator::receive(wire::Envelope envelope, Payload payload) {
  const std::scoped_lock lock(mutex_);
  if (envelope.has_member() && envelope.protocol() == kProtocolVersion) {
    hear(envelope.member());
  } else if (envelope.has_broken()) {
    const auto seat = std::ranges::find(seats_, envelope.broken(), [](const Seat& s) { return s.member.address(); });
    if (seat != seats_.end()) record_trouble(loss_of(seat->member, "has died, or its connection broke"));
  } else if (envelope.has_reply() && envelope.reply().route().empty()) {
    events_.push(std::move(envelope));
  } else if (envelope.has_member() || envelope.has_request() || envelope.has_reply()) {
    mail_.push(std::move(envelope));
  } else if (channels_ && envelope.generation() == channels_->generation() &&
             static_cast<size_t>(envelope.from()) < seats_.size()) {
    channels_->deliver(envelope, std::move(payload));
    if (envelope.has_failure()) {
      wire::Failure failure = envelope.failure();
      failure.set_message(
          fmt::format("{} failed: {}", describe_member(seats_.at(envelope.from()).member), failure.message()));
      // A node that cannot take a job which has been running is at fault itself.
      if (failure.bad_input() && has_run_) {
        failure = to_failure(LinkError(failure.message(), envelope.from()));
      }
      record_trouble(std::move(failure));
    }
    if (envelope.has_ready() || envelope.has_report() || envelope.has_time_use() || envelope.has_done())
      events_.push(std::move(envelope));
  }
}

void Coordinator::beat() {
  std::unique_lock lock(mutex_);
  if (std::exchange(waiting_, false) || channels_) events_.push({});
  std::set<std::string> engaged;
  for (Seat& seat : seats_) {
    engaged.insert(seat.member.address());
    seat.silence.add_beat();
    if (!seat.silence.exceeds(timeout_seconds_)) continue;
    record_trouble(loss_of(seat.member, fmt::format("was silent for {} s", timeout_seconds_)));
  }
  const std::vector<wire::Member> gone = roster_.beat(engaged);
  for (const wire::Member& member : gone) {
    log_(describe_member(member) + (member.leaving() ? " left" : " is lost"));
    const auto seat = std::ranges::find(seats_, member.instance(), [](const Seat& s) { return s.member.instance(); });
    if (seat != seats_.end()) record_trouble(loss_of(seat->member, "was stopped or restarted"));
  }
  std::set<std::string> addresses;
  for (const wire::Member& member : roster_.all()) addresses.insert(member.address());
  const std::shared_ptr<Channels> channels = channels_;
  // Under the lock, or it could drop the connection to a member that has joined and been given a job meanwhile.
  port_->keep_only(addresses);
  lock.unlock();

  if (channels) channels->beat();
  wire::Envelope roll_call;
  roll_call.mutable_roll_call();
  for (const std::string& member : addresses) {
    roll_call.set_generation(channels && engaged.contains(member) ? channels->generation() : 0);
    port_->send(member, roll_call);
  }
}

void Coordinator::work_desk() {
  while (const std::optional<wire::Envelope> envelope = mail_.pop()) handle(*envelope);
}

void Coordinator::handle(const wire::Envelope& envelope) {
  if (envelope.has_request()) {
    answer(envelope.request(), envelope.protocol());
  } else if (envelope.has_reply()) {
    // A worker's answer to a client's inspection.
    port_->send(envelope.reply().route(), envelope);
  } else {
    wire::Envelope refusal;
    *refusal.mutable_leave() = other_protocol(envelope.protocol());
    port_->send(envelope.member().address(), refusal);
  }
}

void Coordinator::answer(const wire::Request& request, uint32_t protocol) {
  wire::Envelope envelope;
  wire::Reply reply;
  try {
    if (protocol != kProtocolVersion) throw_failure(other_protocol(protocol));
    if (!request.has_hello() && !desk_) {
      throw InputError("that is a `weft train`, which takes no requests; a lasting cluster needs `weft coordinator`");
    }
    if (request.has_inspect()) {
      const Team team = choose_team({.servers = 0});
      *envelope.mutable_inspection() = request;
      if (!team.members.empty()) return port_->send(team.members.front().address(), envelope);
    } else if (!request.has_hello()) {
      reply = desk_(request);
    }
    if (request.has_status() && request.status() == 0) list_members(reply);
  } catch (const std::exception& error) {
    *reply.mutable_failure() = to_failure(error);
  }
  reply.set_serial(request.serial());
  *envelope.mutable_reply() = std::move(reply);
  port_->send(request.route(), envelope);
}

}  // namespace weft
