#include "server/training.h"

#include <cmath>
#include <deque>
#include <utility>

#include "common/error.h"
#include "common/plan_queries.h"

namespace weft {
namespace {

using Clock = std::chrono::steady_clock;

// How far orders run ahead of the reports. The nodes never wait for one, and a stop takes no longer than this.
constexpr double kSecondsAhead = 0.4;
constexpr int64_t kStepsAhead = 2;
constexpr int kSnapshotsAhead = 2;
// The default interval between checkpoints: this long, or this many times what one costs.
constexpr double kSecondsBetweenCheckpoints = 10;
constexpr double kCostsBetweenCheckpoints = 40;

double seconds_since(Clock::time_point start) { return std::chrono::duration<double>(Clock::now() - start).count(); }

class Leader {
 public:
  Leader(const Run& run, Channels& channels, const std::function<wire::Envelope()>& next_event)
      : run_(run),
        plan_(run.plan),
        channels_(channels),
        next_event_(next_event),
        scoreboard_(run.plan, run.start.step()) {}

  Outcome lead() && {
    // Nothing may be sent until everyone has opened their edges.
    for (int chunk = 0; chunk < plan_.chunks_size(); ++chunk) channels_.inlet(stored_edge(chunk));
    for (int ready = 0; ready < plan_.nodes_size(); ready += next_event_().has_ready() ? 1 : 0) {
      if (run_.should_stop()) return outcome_;
    }
    wire::Envelope start;
    *start.mutable_start() = run_.start;
    channels_.tell_all(start);
    // Once it is unmapped, an old checkpoint gives its disk space back.
    if (run_.weights) send_state(*std::exchange(run_.weights, std::nullopt));
    last_snapshot_ = Clock::now();

    for (give_orders(); !orders_.empty(); give_orders()) {
      if (orders_.front().end() > reported_) {
        handle(next_event_());
        continue;
      }
      const wire::Order order = orders_.front();
      orders_.pop_front();
      if (order.snapshot()) collect(order);
      if (order.evaluate()) finish();
    }
    return outcome_;
  }

 private:
  Edge stored_edge(int chunk) const { return {Traffic::kStoredWeight, chunk, plan_.chunks(chunk).owner()}; }
  int slots_of(const plan::Chunk& chunk) const { return slot_count(plan_, plan_.buckets(chunk.bucket()).treatment()); }

  // One chunk is in memory at a time, here and in collect.
  void send_state(const WeightsFile& file) {
    for (int index = 0; index < plan_.chunks_size(); ++index) {
      const plan::Chunk& chunk = plan_.chunks(index);
      Channels::Outlet& outlet = channels_.outlet(stored_edge(index));
      for (int slot = 0; slot < (run_.start.sends_state() ? slots_of(chunk) : 1); ++slot) {
        const auto values = std::make_shared<std::vector<float>>(file.read(plan_, chunk, slot));
        channels_.send(outlet, run_.start.step(), {std::as_bytes(std::span(*values)), values});
        channels_.reclaim(outlet);
      }
    }
  }

  void give_orders() {
    const double step_seconds = outcome_.last_step ? std::max(outcome_.last_step->seconds, 1e-6) : INFINITY;
    const proto::Cluster& cluster = plan_.cluster();
    const int64_t spread = is_synchronous(cluster) ? 1 : turn_count(cluster) * (cluster.asynchronous().staleness() + 2);
    const int64_t ahead = std::max(kStepsAhead * spread, static_cast<int64_t>(kSecondsAhead / step_seconds));
    const int64_t between = reconciliation_period(cluster);
    const int64_t period = run_.job.checkpoint().every_steps();
    while (!ended_) {
      const bool stop = run_.should_stop();
      const auto snapshots = std::ranges::count_if(orders_, &wire::Order::snapshot);
      if (!stop && (ordered_ - reported_ > ahead / 2 || snapshots >= kSnapshotsAhead)) return;
      int64_t end = stop ? ordered_ : std::min(reported_ + ahead, plan_.steps());
      if (period > 0) end = std::min(end, (ordered_ / period + 1) * period);
      const auto is_due = [&] {
        return (period > 0 && end / period > last_saved_ / period) || (snapshots == 0 && is_time_to_save());
      };
      // A snapshot makes the groups reconcile, so it waits until they would anyway.
      const int64_t first = run_.start.step();
      if (between > 1 && is_due()) end = std::min(end, first + round_up(ordered_ + 1 - first, between));
      const bool due = stop || ((end - first) % between == 0 && is_due());
      wire::Envelope envelope;
      wire::Order& order = *envelope.mutable_order();
      order.set_begin(std::exchange(ordered_, end));
      order.set_end(end);
      order.set_evaluate(end == plan_.steps());
      order.set_snapshot(order.evaluate() || (due && std::exchange(last_saved_, end) != end));
      order.set_last(ended_ = stop || order.evaluate());
      orders_.push_back(order);
      channels_.tell_all(envelope);
    }
  }

  bool is_time_to_save() const {
    const proto::Checkpointing& settings = run_.job.checkpoint();
    if (settings.has_every_seconds()) return seconds_since(last_snapshot_) >= settings.every_seconds();
    const double cost = snapshot_seconds_ + run_.folder.checkpoints().commit_seconds();
    return !settings.has_every_steps() &&
           seconds_since(last_snapshot_) >= std::max(kSecondsBetweenCheckpoints, kCostsBetweenCheckpoints * cost);
  }

  void handle(const wire::Envelope& event) {
    if (event.has_report()) {
      const std::vector<StepResult> steps = scoreboard_.add(event.from(), event.report());
      run_.folder.append(steps);
      reported_ += std::ssize(steps);
      for (const StepResult& step : steps) run_.on_step(outcome_.last_step.emplace(step));
    }
    if (!event.has_done()) return;
    ++done_;
    for (size_t kind = 0; kind < kTrafficKinds && std::cmp_less(kind, event.done().bytes_sent_size()); ++kind) {
      outcome_.bytes_sent[kind] += event.done().bytes_sent(static_cast<int>(kind));
    }
  }

  void collect(const wire::Order& order) {
    const Clock::time_point start = Clock::now();
    Checkpoints& checkpoints = run_.folder.checkpoints();
    // Step 0 needs none.
    if (order.end() > 0) checkpoints.begin(run_.job, plan_, order.end(), order.evaluate());
    for (int index = 0; index < plan_.chunks_size(); ++index) {
      const plan::Chunk& chunk = plan_.chunks(index);
      Channels::Inlet& inlet = channels_.inlet(stored_edge(index));
      for (int slot = 0; slot < slots_of(chunk); ++slot) {
        const auto* values = reinterpret_cast<const float*>(
            channels_.receive(inlet, order.end(), range_of(chunk).size() * sizeof(float)));
        for_each_stretch(plan_, chunk, [&](int parameter, int64_t first, Range place) {
          const std::span stretch(values + place.begin, place.size());
          if (!all_finite(stretch)) {
            throw RunError("{} is NaN or infinite after step {}; try a lower learning_rate",
                           plan_.parameters(parameter).name(), order.end());
          }
          checkpoints.write(parameter, slot, first, stretch);
          if (order.evaluate()) run_.folder.model().write(parameter, slot, first, stretch);
        });
        channels_.release(inlet);
      }
    }
    if (!order.evaluate()) run_.folder.commit_checkpoint();
    snapshot_seconds_ = seconds_since(start);
    last_snapshot_ = Clock::now();
  }

  // Whatever a lost node could break comes before the model, and the checkpoint that says "finished" after it.
  void finish() {
    while (done_ < plan_.nodes_size()) handle(next_event_());
    outcome_.test = scoreboard_.test();
    const bool is_finite = !outcome_.test || std::isfinite(static_cast<float>(outcome_.test->loss()));
    if (outcome_.test && is_finite) run_.folder.append(*outcome_.test);
    run_.folder.commit_model();
    run_.folder.commit_checkpoint();
    run_.folder.checkpoints().settle();
    if (!is_finite)
      throw RunError("the test loss is NaN or infinite; the model is saved as {}", run_.folder.model_path().string());
    outcome_.finished = true;
  }

  const Run& run_;
  const plan::Plan& plan_;
  Channels& channels_;
  const std::function<wire::Envelope()>& next_event_;
  Scoreboard scoreboard_;
  Outcome outcome_;
  // Those whose steps have not all been reported.
  std::deque<wire::Order> orders_;
  // The steps up to which there are orders, reports, and an order for a snapshot.
  int64_t ordered_ = run_.start.step();
  int64_t reported_ = ordered_;
  int64_t last_saved_ = ordered_;
  bool ended_ = false;
  int done_ = 0;
  Clock::time_point last_snapshot_;
  double snapshot_seconds_ = 0;
};

}  // namespace

Outcome lead_training(const Run& run, Channels& channels, const std::function<wire::Envelope()>& next_event) {
  return Leader(run, channels, next_event).lead();
}

}  // namespace weft
