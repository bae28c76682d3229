#include "server/training.h"

#include <cmath>
#include <deque>
#include <utility>

#include "common/clock.h"
#include "common/error.h"
#include "common/plan_queries.h"
#include "server/referee.h"

namespace weft {
namespace {

// How far orders run ahead of the reports. The nodes never wait for one, and a stop takes no longer than this.
constexpr double kSecondsAhead = 0.4;
constexpr int64_t kStepsAhead = 2;
constexpr int kSnapshotsAhead = 2;
// The default interval between checkpoints: this long, or this many times what one costs.
constexpr double kSecondsBetweenCheckpoints = 10;
constexpr double kCostsBetweenCheckpoints = 40;

class Leader {
 public:
  Leader(const Run& run, Channels& channels, const std::function<wire::Envelope()>& next_event)
      : run_(run),
        plan_(run.plan),
        channels_(channels),
        next_event_(next_event),
        scoreboard_(run.plan, run.start.step()),
        referee_(run.job.evaluate(), run.plan, run.origin.standing()) {}

  Outcome lead() && {
    // Nothing may be sent until everyone has opened their edges.
    for (int chunk = 0; chunk < plan_.chunks_size(); ++chunk) channels_.inlet(stored_edge(chunk));
    if (!await_readiness()) return outcome_;
    wire::Envelope start;
    *start.mutable_start() = run_.start;
    channels_.tell_all(start);
    // Once it is unmapped, an old checkpoint gives its disk space back.
    if (run_.weights) send_state(*std::exchange(run_.weights, std::nullopt));
    last_snapshot_ = Clock::now();

    for (give_orders(); !tasks_.empty(); give_orders()) {
      if (tasks_.front().order.end() > reported_) {
        handle(next_event_());
        continue;
      }
      const Task task = tasks_.front();
      tasks_.pop_front();
      if (task.order.snapshot()) complete(task);
    }
    return outcome_;
  }

 private:
  // An order, and what its snapshot is for.
  struct Task {
    wire::Order order;
    bool is_checkpoint = false;
    bool is_due_test = false;
  };

  Edge stored_edge(int chunk) const { return {Traffic::kStoredWeight, chunk, plan_.chunks(chunk).owner()}; }
  int slots_of(const plan::Chunk& chunk) const { return slot_count(plan_, plan_.buckets(chunk.bucket()).treatment()); }

  // Returns false if it should stop first. What GPUs have chosen by timing joins the saved plan, so that it repeats.
  bool await_readiness() {
    std::vector<proto::Strategy::Algorithms> choices(plan_.nodes_size());
    for (int ready = 0; ready < plan_.nodes_size();) {
      if (run_.should_stop()) return false;
      const wire::Envelope event = next_event_();
      if (!event.has_ready()) continue;
      choices.at(event.from()) = event.ready().algorithms();
      ++ready;
    }
    if (std::ranges::all_of(choices, [](const auto& own) { return own.by_problem().empty(); })) return true;
    plan::Plan settled = plan_;
    settled.mutable_cluster()->mutable_strategy()->mutable_algorithms()->Assign(choices.begin(), choices.end());
    run_.folder.save(settled);
    return true;
  }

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
    while (!ended_) {
      // No step may be taken past a test that could end the run.
      if (referee_.may_give_up() && std::ranges::any_of(tasks_, &Task::is_due_test)) return;
      const bool stop = run_.should_stop();
      const auto snapshots = std::ranges::count_if(tasks_, [](const Task& task) { return task.order.snapshot(); });
      if (!stop && (ordered_ - reported_ > ahead / 2 || snapshots >= kSnapshotsAhead)) return;
      give(next_task(stop ? ordered_ : std::min(reported_ + ahead, last_step_), stop));
    }
  }

  // It goes no further than `end`.
  Task next_task(int64_t end, bool stop) const {
    // A snapshot makes the groups reconcile, so it waits until they would anyway.
    const auto reconciliation_from = [&, first = run_.start.step()](int64_t step) {
      return first + round_up(step - first, reconciliation_period(plan_.cluster()));
    };
    const int64_t period = run_.job.checkpoint().every_steps();
    const int64_t test_step = referee_.next_due(last_tested_);
    end = std::min(end, reconciliation_from(test_step));
    if (period > 0) end = std::min(end, (ordered_ / period + 1) * period);
    const bool is_late = std::ranges::none_of(tasks_, &Task::is_checkpoint) && is_time_to_save();
    const auto is_due = [&] { return is_late || (period > 0 && end / period > last_saved_ / period); };
    if (reconciliation_period(plan_.cluster()) > 1 && is_due()) end = std::min(end, reconciliation_from(ordered_ + 1));

    Task task;
    task.is_checkpoint = end != last_saved_ && (stop || (end == reconciliation_from(end) && is_due()));
    task.is_due_test = end >= test_step && (end == reconciliation_from(end) || end == last_step_);
    task.order.set_end(end);
    task.order.set_evaluate(task.is_due_test || end == last_step_);
    task.order.set_snapshot(task.is_checkpoint || task.order.evaluate());
    task.order.set_last(stop || end == last_step_);
    task.order.set_only_weights(!task.is_checkpoint && !task.order.last() && !referee_.may_give_up_next());
    return task;
  }

  void give(Task task) {
    task.order.set_begin(std::exchange(ordered_, task.order.end()));
    if (task.is_checkpoint) last_saved_ = ordered_;
    if (task.is_due_test) last_tested_ = ordered_;
    ended_ = task.order.last();
    wire::Envelope envelope;
    *envelope.mutable_order() = task.order;
    channels_.tell_all(envelope);
    tasks_.push_back(std::move(task));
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
    if (event.has_time_use()) {
      run_.folder.report()->add(event.from(), event.time_use());
      run_.on_time_use(event.from(), event.time_use());
    }
    if (!event.has_done()) return;
    ++done_;
    for (size_t kind = 0; kind < kTrafficKinds && std::cmp_less(kind, event.done().bytes_sent_size()); ++kind) {
      outcome_.bytes_sent[kind] += event.done().bytes_sent(static_cast<int>(kind));
    }
  }

  // Once the steps before a snapshot have been reported.
  void complete(const Task& task) {
    const int64_t step = task.order.end();
    const bool is_best = task.order.evaluate() && plan_.data().test_samples() > 0 && take_test(task);
    const bool is_last = step == last_step_ || referee_.gives_up();
    if (is_last && !ended_) {
      Task closing;
      closing.order.set_end(step);
      closing.order.set_last(true);
      give(closing);
    }
    RunFolder& folder = run_.folder;
    // Step 0 needs none.
    const bool is_checkpoint = (task.is_checkpoint || is_last) && step > 0;
    const Clock::time_point start = Clock::now();
    if (is_checkpoint) folder.checkpoints().begin(run_.job, plan_, step, referee_.standing(), is_last);
    StateWriter* const best = is_best ? &folder.best().begin(plan_, referee_.standing()) : nullptr;
    collect(task.order, [&](int parameter, int slot, int64_t first, std::span<const float> values) {
      if (is_checkpoint) folder.checkpoints().write(parameter, slot, first, values);
      if (is_best) best->write(parameter, slot, first, values);
      if (is_last) folder.model().write(parameter, slot, first, values);
    });
    if (is_checkpoint) {
      snapshot_seconds_ = seconds_since(start);
      last_snapshot_ = Clock::now();
    }
    // The nodes need not wait for the disk.
    give_orders();
    if (is_best) folder.commit_best();
    outcome_.step = step;
    outcome_.standing = referee_.standing();
    if (is_last) return finish();
    if (is_checkpoint) folder.commit_checkpoint();
  }

  bool has_finite_test() const { return !outcome_.test || std::isfinite(static_cast<float>(outcome_.test->loss())); }

  // Returns whether the weights are the best so far.
  bool take_test(const Task& task) {
    std::optional<wire::Report::Test> sum;
    while (!(sum = scoreboard_.take_test())) handle(next_event_());
    TestResult& test = outcome_.test.emplace(summarize(*sum, plan_.data()));
    test.set_step(task.order.end());
    if (!has_finite_test()) {
      if (test.step() == last_step_) return false;
      throw RunError("the test loss is NaN or infinite at step {}", test.step());
    }
    run_.folder.append(test);
    const bool is_best = referee_.judge(test, task.is_due_test);
    run_.folder.report()->add(test, *sum, referee_.standing());
    run_.on_test(test, referee_.standing());
    return is_best;
  }

  void collect(const wire::Order& order, const std::function<void(int, int, int64_t, std::span<const float>)>& write) {
    const int64_t step = order.end();
    for (int index = 0; index < plan_.chunks_size(); ++index) {
      const plan::Chunk& chunk = plan_.chunks(index);
      Channels::Inlet& inlet = channels_.inlet(stored_edge(index));
      for (int slot = 0; slot < (order.only_weights() ? 1 : slots_of(chunk)); ++slot) {
        const auto* values =
            reinterpret_cast<const float*>(channels_.receive(inlet, step, range_of(chunk).size() * sizeof(float)));
        for_each_stretch(plan_, chunk, [&](int parameter, int64_t first, Range place) {
          const std::span stretch(values + place.begin, place.size());
          if (!all_finite(stretch)) {
            throw RunError("{} is NaN or infinite after step {}; try a lower learning_rate",
                           plan_.parameters(parameter).name(), step);
          }
          write(parameter, slot, first, stretch);
        });
        channels_.release(inlet);
      }
    }
  }

  // Whatever a lost node could break comes before the model, and the checkpoint that says "finished" after it.
  void finish() {
    while (done_ < plan_.nodes_size()) handle(next_event_());
    run_.folder.commit_model();
    run_.folder.commit_checkpoint();
    run_.folder.checkpoints().settle();
    run_.folder.best().drop_reserve();
    if (!has_finite_test())
      throw RunError("the test loss is NaN or infinite; the model is saved as {}", run_.folder.model_path().string());
    outcome_.finished = true;
  }

  const Run& run_;
  const plan::Plan& plan_;
  Channels& channels_;
  const std::function<wire::Envelope()>& next_event_;
  Scoreboard scoreboard_;
  Referee referee_;
  Outcome outcome_;
  // Those whose steps have not all been reported.
  std::deque<Task> tasks_;
  const int64_t last_step_ = last_step(run_.job, plan_, run_.origin);
  // The steps up to which there are orders, reports, an order for a checkpoint, and one for a test that was due.
  int64_t ordered_ = run_.start.step();
  int64_t reported_ = ordered_;
  int64_t last_saved_ = ordered_;
  int64_t last_tested_ = ordered_;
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
