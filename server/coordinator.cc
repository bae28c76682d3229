#include "server/coordinator.h"

#include <absl/cleanup/cleanup.h>
#include <fmt/ranges.h>

#include <cmath>

#include "common/error.h"
#include "common/plan_queries.h"

namespace weft {
namespace {

constexpr double kSecondsToJoin = 60;

Edge stored_edge(const plan::Plan& plan, int chunk) {
  return {Traffic::kStoredWeight, chunk, plan.chunks(chunk).owner()};
}

void tell_all(const plan::Plan& plan, Channels& channels, wire::Envelope& envelope) {
  for (int node = 0; node < plan.nodes_size(); ++node) channels.tell(node, envelope);
}

// One chunk is in memory at a time, here and in collect_model.
void send_initial_weights(const Run& run, Channels& channels) {
  for (int chunk = 0; chunk < run.plan.chunks_size(); ++chunk) {
    const auto values =
        std::make_shared<std::vector<float>>(run.initial_weights->read(run.plan, run.plan.chunks(chunk)));
    Channels::Outlet& outlet = channels.outlet(stored_edge(run.plan, chunk));
    channels.send(outlet, 0, {std::as_bytes(std::span(*values)), values});
    channels.reclaim(outlet);
  }
}

void collect_model(const Run& run, Channels& channels) {
  const plan::Plan& plan = run.plan;
  for (int chunk = 0; chunk < plan.chunks_size(); ++chunk) {
    Channels::Inlet& inlet = channels.inlet(stored_edge(plan, chunk));
    const size_t bytes = range_of(plan.chunks(chunk)).size() * sizeof(float);
    const auto* values = reinterpret_cast<const float*>(channels.receive(inlet, plan.steps(), bytes));
    for_each_stretch(plan, plan.chunks(chunk), [&](int parameter, int64_t first, Range place) {
      const std::span stretch(values + place.begin, place.size());
      if (!all_finite(stretch)) {
        throw RunError("{} is NaN or infinite after step {}, so no model was saved; try a lower learning_rate",
                       plan.parameters(parameter).name(), plan.steps());
      }
      run.folder.model().write(parameter, first, stretch);
    });
    channels.release(inlet);
  }
  run.folder.model().commit();
}

void record_steps(const Run& run, std::vector<StepResult> steps, Outcome& outcome) {
  const auto bad =
      std::ranges::find_if(steps, [](const StepResult& step) { return !std::isfinite(static_cast<float>(step.loss)); });
  const int64_t bad_step = bad == steps.end() ? 0 : bad->step;
  steps.erase(bad, steps.end());
  run.folder.append(steps);
  for (const StepResult& step : steps) run.on_step(outcome.last_step.emplace(step));
  if (bad_step != 0) {
    throw RunError("the loss is NaN or infinite at step {}; try a lower learning_rate, or scale the data", bad_step);
  }
}

}  // namespace

Coordinator::Coordinator(Network& network)
    : port_(network.open("coordinator", std::bind_front(&Coordinator::receive, this))),
      heartbeat_(start_heartbeat([this] { beat(); })) {}

Outcome Coordinator::run(const Run& run) {
  wire::Assignment assignment;
  *assignment.mutable_job() = run.job;
  *assignment.mutable_plan() = run.plan;
  for (const std::string& member : await_members(run.plan)) assignment.add_addresses(member);
  assignment.add_addresses(address());

  const auto channels = make_channels(*port_, ++generation_, assignment, coordinator_number(run.plan));
  for (int chunk = 0; chunk < run.plan.chunks_size(); ++chunk) channels->inlet(stored_edge(run.plan, chunk));
  {
    const std::scoped_lock lock(mutex_);
    channels_ = channels;
    timeout_seconds_ = run.job.cluster().timeout_seconds();
  }
  const absl::Cleanup end_job = [&] {
    wire::Envelope end;
    end.mutable_end();
    tell_all(run.plan, *channels, end);
    const std::scoped_lock lock(mutex_);
    channels_.reset();
    failure_.reset();
  };
  return lead(run, std::move(assignment), *channels);
}

std::vector<std::string> Coordinator::await_members(const plan::Plan& plan) {
  for (;; next_event()) {
    const std::scoped_lock lock(mutex_);
    std::vector<std::string> addresses;
    std::vector<std::string> missing;
    for (const plan::Node& node : plan.nodes()) {
      const std::string name = name_of(node);
      const auto member = std::ranges::find(members_, name, [](const auto& entry) { return entry.second.name; });
      member == members_.end() ? missing.push_back(name) : addresses.push_back(member->first);
    }
    if (missing.empty()) {
      muster_.reset();
      return addresses;
    }
    if (!muster_) muster_.emplace();
    if (muster_->exceeds(kSecondsToJoin)) {
      throw RunError("{} did not join within {} s", fmt::join(missing, ", "), kSecondsToJoin);
    }
  }
}

Outcome Coordinator::lead(const Run& run, wire::Assignment assignment, Channels& channels) {
  wire::Envelope order;
  *order.mutable_assignment() = std::move(assignment);
  for (int node = 0; node < run.plan.nodes_size(); ++node) {
    order.mutable_assignment()->set_node(node);
    channels.tell(node, order);
  }
  // Nothing may be sent until every node has opened its edges.
  for (int ready = 0; ready < run.plan.nodes_size();) ready += next_event().has_ready() ? 1 : 0;
  order.mutable_start();
  tell_all(run.plan, channels, order);
  if (run.initial_weights) send_initial_weights(run, channels);
  return follow_training(run, channels);
}

Outcome Coordinator::follow_training(const Run& run, Channels& channels) {
  Outcome outcome;
  Scoreboard scoreboard(run.plan);
  int done = 0;
  const auto handle_next_event = [&] {
    const wire::Envelope event = next_event();
    if (event.has_report()) record_steps(run, scoreboard.add(event.from(), event.report()), outcome);
    if (!event.has_done()) return;
    ++done;
    for (size_t kind = 0; kind < kTrafficKinds && std::cmp_less(kind, event.done().bytes_sent_size()); ++kind) {
      outcome.bytes_sent[kind] += event.done().bytes_sent(static_cast<int>(kind));
    }
  };

  while ((outcome.last_step ? outcome.last_step->step : 0) < run.plan.steps()) handle_next_event();
  collect_model(run, channels);
  while (done < run.plan.nodes_size()) handle_next_event();
  outcome.test = scoreboard.test();
  if (outcome.test && !std::isfinite(static_cast<float>(outcome.test->loss))) {
    throw RunError("the test loss is NaN or infinite; the model is saved as {}", run.folder.model_path().string());
  }
  if (outcome.test) run.folder.append(*outcome.test);
  return outcome;
}

wire::Envelope Coordinator::next_event() {
  wire::Envelope event = events_.pop();
  const std::scoped_lock lock(mutex_);
  if (failure_ && failure_->bad_input()) throw InputError("{}", failure_->message());
  if (failure_) throw RunError("{}", failure_->message());
  return event.generation() == generation_ ? event : wire::Envelope();
}

void Coordinator::fail(const std::string& reason) {
  wire::Failure failure;
  failure.set_message(reason);
  const std::scoped_lock lock(mutex_);
  record_failure(std::move(failure));
}

// With the lock held.
void Coordinator::record_failure(wire::Failure failure) {
  if (failure_) return;
  if (channels_) channels_->abort(failure.message());
  failure_ = std::move(failure);
  events_.push({});
}

void Coordinator::receive(wire::Envelope envelope, Payload payload) {
  const std::scoped_lock lock(mutex_);
  if (envelope.has_join()) members_[envelope.join().address()] = {name_of(envelope.join().node()), {}};
  if (const auto member = members_.find(envelope.alive()); member != members_.end()) member->second.silence.reset();
  if (channels_) channels_->deliver(envelope, std::move(payload));
  if (envelope.has_failure() && channels_ && envelope.generation() == channels_->generation()) {
    wire::Failure failure = envelope.failure();
    failure.set_message(fmt::format("{} failed: {}", channels_->name_of(envelope.from()), failure.message()));
    record_failure(std::move(failure));
  }
  if (envelope.has_join() || envelope.has_ready() || envelope.has_report() || envelope.has_done()) {
    events_.push(std::move(envelope));
  }
}

void Coordinator::beat() {
  std::unique_lock lock(mutex_);
  if (muster_) {
    muster_->add_beat();
    events_.push({});
  }
  std::vector<std::string> addresses;
  for (auto& [member_address, member] : members_) {
    addresses.push_back(member_address);
    member.silence.add_beat();
    if (!channels_ || !member.silence.exceeds(timeout_seconds_)) continue;
    wire::Failure failure;
    failure.set_message(fmt::format("{} was silent for {} s", member.name, timeout_seconds_));
    record_failure(std::move(failure));
  }
  const std::shared_ptr<Channels> channels = channels_;
  lock.unlock();

  if (channels) channels->beat();
  wire::Envelope heartbeat;
  heartbeat.mutable_heartbeat();
  for (const std::string& member_address : addresses) port_->send(member_address, heartbeat);
}

}  // namespace weft
