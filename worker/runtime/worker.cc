#include "worker/runtime/worker.h"

#include <cmath>

#include "common/clock.h"
#include "common/error.h"
#include "common/job/job_difference.h"
#include "common/params/updater.h"
#include "worker/runtime/feeder.h"
#include "worker/runtime/pacing.h"
#include "worker/runtime/test_pass.h"

namespace weft {
namespace {

// Steps are reported together, so that a fast net does not wake the coordinator on each.
constexpr std::chrono::milliseconds kReportPeriod{100};

std::shared_ptr<const JobData> open_data(DataFolder& folder, const wire::Assignment& assignment) {
  std::shared_ptr<const JobData> data = folder.open(assignment.job());
  if (const auto difference = first_difference(assignment.plan().data(), data->shape)) {
    throw InputError("its {} than the job was planned on; every worker needs the same data", *difference);
  }
  return data;
}

class Worker final : public Role {
 public:
  Worker(const wire::Assignment& assignment, Channels& channels, DataFolder& folder, std::unique_ptr<Device> device)
      : job_(assignment.job()),
        plan_(assignment.plan()),
        data_(open_data(folder, assignment)),
        graph_(build_graph(job_, plan_.data())),
        machine_(std::move(device), channels),
        scripts_(graph_, plan_, assignment.node(), machine_.arena()),
        feeder_(graph_, plan_, scripts_, machine_.device()),
        turn_(turn_of(plan_.cluster(), assignment.node())),
        start_(scripts_.start_script(), machine_),
        totals_(scripts_.loss_totals().count()) {
    for (const auto& kind : step_kinds(plan_)) {
      programs_.try_emplace(kind, scripts_.write(kind.first, kind.second), machine_, cache_of(job_));
    }
    for (const Mode mode : {Mode::kTrain, Mode::kTest})
      forget_.try_emplace(mode, scripts_.forget_script(mode), machine_);
    if (!is_synchronous(plan_.cluster())) fetch_.emplace(scripts_.weights().fetch_script(), machine_);
    if (plan_.cluster().has_local_steps()) {
      reconcile_.emplace(scripts_.weights().reconcile_script(), machine_);
      adopt_.emplace(scripts_.weights().adopt_script(), machine_);
    }
    scripts_.shard().connect(channels);
    machine_.allocate();
  }

  void start(const wire::Start& start) override {
    machine_.start(start);
    tick_ = reconciliations_ = reconciled_step_ = start.step();
    if (turn_ >= 0) {
      const Range steps{std::min(next_step_of(plan_.cluster(), turn_, start.step()), plan_.steps()), plan_.steps()};
      Loader::Settings settings = feeder_.settings(data_->train, steps, job_.data().shuffle());
      settings.stride = turn_count(plan_.cluster());
      loader_.emplace(data_->train, settings, machine_.device());
    }
    scripts_.shard().load(machine_, start);
    start_.run(tick_);
    if (!adopt_) return;
    fetch_->run(tick_);
    adopt_->run(reconciliations_);
  }

  void obey(const wire::Order& order) override {
    if (turn_ < 0) return;
    train({order.begin(), order.end()});
    machine_.report_time(coordinator_number(plan_));
    if (!order.snapshot()) return;
    // The servers answer the last gradient, and send their values once more when every group's has been applied.
    if (plan_.cluster().has_asynchronous()) fetch_->run(tick_++);
    if (reconcile_ && reconciled_step_ < order.end()) reconcile(order.end());
    if (order.evaluate() && data_->test && turn_ == 0) test(*data_->test, order.end());
    scripts_.shard().save(machine_, order);
  }

  proto::Strategy::Algorithms algorithms() override {
    proto::Strategy::Algorithms message;
    for (const auto& [problem, choice] : machine_.device().algorithms())
      message.mutable_by_problem()->emplace(problem, choice);
    return message;
  }

 private:
  void train(Range steps) {
    const int turns = turn_count(plan_.cluster());
    wire::Envelope report;
    Clock::time_point last_step = Clock::now();
    for (int64_t step = steps.begin; step < steps.end; ++step) {
      if (step % turns == turn_) {
        wire::Report::Step& entry = *report.mutable_report()->add_steps();
        entry.set_step(step + 1);
        entry.set_loss(take_step(step));
        const Clock::time_point now = Clock::now();
        entry.set_seconds(in_seconds(now - std::exchange(last_step, now)) / turns);
      }
      if (report.has_report() && (last_step - last_report_ >= kReportPeriod || step + 1 == steps.end)) {
        send(report);
        report.clear_report();
        last_report_ = last_step;
      }
      if (reconcile_ && step + 1 == reconciled_step_ + reconciliation_period(plan_.cluster())) reconcile(step + 1);
    }
  }

  // Returns this worker's part of the loss.
  double take_step(int64_t step) {
    machine_.timesheet().begin_step();
    const Loader::Batch* next = nullptr;
    machine_.timesheet().record({Use::kLoading, "wait for data"}, tick_, [&] { next = &loader_->next(); });
    const Loader::Batch& batch = *next;
    const int64_t updates = step / turn_count(plan_.cluster());
    scripts_.shard().begin_step(machine_.device(), update_scalars(plan_.updater(), step, plan_.steps(), updates));
    run_batch(Mode::kTrain, batch, step);
    ++tick_;
    double loss = 0;
    for (size_t i = 0; i < scripts_.losses().size(); ++i) {
      loss += weighted_total(i) * feeder_.scales()[i];
      if (std::isfinite(static_cast<float>(loss))) continue;
      throw RunError(R"(the loss "{}" is NaN or infinite at step {}; try a lower learning_rate, or scale the data)",
                     graph_.layers[scripts_.losses()[i]->layer()].name, step + 1);
    }
    scripts_.shard().end_step(machine_.device(), step);
    return loss;
  }

  void reconcile(int64_t step) {
    fetch_->run(tick_);
    scripts_.shard().begin_step(machine_.device(), kOuterScalars);
    reconcile_->run(reconciliations_);
    scripts_.shard().end_step(machine_.device(), step - 1);
    adopt_->run(++reconciliations_);
    reconciled_step_ = step;
  }

  void test(const Dataset& data, int64_t step) {
    wire::Envelope report;
    *report.mutable_report()->mutable_test() = TestPass{graph_, plan_, scripts_, feeder_, machine_.device()}.measure(
        data, job_.evaluate(), [&](const Loader::Batch& batch) { run_batch(Mode::kTest, batch, step); });
    send(report);
  }

  void run_batch(Mode mode, const Loader::Batch& batch, int64_t step) {
    Device& device = machine_.device();
    machine_.channels().throw_if_aborted();
    feeder_.feed(batch, step);
    if (batch.begins_epoch) forget_.at(mode).run(tick_);
    programs_.at({mode, batch.samples}).run(tick_);
    if (mode == Mode::kTrain) loader_->send_ahead();
    machine_.timesheet().record({Use::kComputing, "fetch the loss"}, tick_, [&] {
      if (!totals_.empty()) device.download(totals_.data(), scripts_.loss_totals());
      device.synchronize();
    });
  }

  // This worker's part of a loss's sum over the last batch.
  double weighted_total(size_t loss) const {
    double total = 0;
    for (size_t at = loss; at < totals_.size(); at += scripts_.losses().size()) total += totals_[at];
    return feeder_.loss(loss).weight * total;
  }

  void send(wire::Envelope& report) {
    if (!totals_.empty()) machine_.channels().tell(coordinator_number(plan_), report);
  }

  const proto::Job& job_;
  const plan::Plan& plan_;
  const std::shared_ptr<const JobData> data_;
  const Graph graph_;
  Machine machine_;
  WorkerScripts scripts_;
  Feeder feeder_;
  const int turn_;
  Program start_;
  std::optional<Program> fetch_, reconcile_, adopt_;
  std::map<Mode, Program> forget_;
  std::map<std::pair<Mode, int64_t>, Program> programs_;
  std::optional<Loader> loader_;
  Clock::time_point last_report_;
  // What messages are stamped with. Both begin at the first step's number, and count this worker's own.
  int64_t tick_ = 0, reconciliations_ = 0;
  int64_t reconciled_step_ = 0;
  // The host's side of the scripts' tensors.
  std::vector<float> totals_;
};

}  // namespace

Duties worker_duties(DataFolder& folder, const DeviceFactory& make_device) {
  const auto device_for = [make_device](const wire::Assignment& assignment) {
    DeviceSettings settings{assignment.plan().nodes(assignment.node()).threads(),
                            assignment.job().precision() == proto::Precision::BF16};
    if (const auto& all = assignment.plan().cluster().strategy().algorithms(); assignment.node() < all.size()) {
      const auto& known = all[assignment.node()].by_problem();
      settings.algorithms = {known.begin(), known.end()};
    }
    return make_device(settings);
  };
  return {.make_role =
              [&folder, device_for](const wire::Assignment& assignment, Channels& channels) {
                return std::make_unique<Worker>(assignment, channels, folder, device_for(assignment));
              },
          .inspect = [&folder](const proto::Job& job) { return folder.open(job)->shape; },
          .time_layers =
              [&folder, device_for](const wire::Assignment& assignment, Channels& channels) {
                return measure_pace(assignment, *open_data(folder, assignment), device_for(assignment), channels);
              }};
}

}  // namespace weft
