#include "worker/runtime/worker.h"

#include <chrono>
#include <cmath>

#include "common/error.h"
#include "common/job/job_difference.h"
#include "worker/runtime/scripts.h"
#include "worker/runtime/tally.h"

namespace weft {
namespace {

using Clock = std::chrono::steady_clock;

// Steps are reported together, so that a fast net does not wake the coordinator on each.
constexpr std::chrono::milliseconds kReportPeriod{100};

class Worker final : public Role {
 public:
  Worker(const wire::Assignment& assignment, Channels& channels, DataFolder& folder, std::unique_ptr<Device> device)
      : job_(assignment.job()),
        plan_(assignment.plan()),
        data_(folder.open(job_)),
        graph_(build_graph(job_, plan_.data())),
        machine_(std::move(device), channels),
        scripts_(graph_, plan_, assignment.node(), machine_.arena()),
        start_(scripts_.start_script(), machine_),
        scales_(scripts_.loss_scales().count()),
        totals_(scripts_.loss_totals().count()) {
    if (const auto difference = first_difference(plan_.data(), data_->shape)) {
      throw InputError("its {} than the job was planned on; every worker needs the same data", *difference);
    }
    for (const auto& kind : step_kinds(plan_)) {
      programs_.try_emplace(kind, scripts_.write(kind.first, kind.second), machine_, cache_of(job_));
    }
    for (const Mode mode : {Mode::kTrain, Mode::kTest})
      forget_.try_emplace(mode, scripts_.forget_script(mode), machine_);
    scripts_.shard().connect(channels);
    machine_.allocate();
  }

  void start(const wire::Start& start) override {
    loader_.emplace(data_->train, loader_settings(data_->train, {start.step(), plan_.steps()}, job_.data().shuffle()),
                    machine_.device());
    scripts_.shard().load(machine_, start);
    start_.run(start.step());
  }

  void obey(const wire::Order& order) override {
    train({order.begin(), order.end()});
    if (order.evaluate() && data_->test) test(*data_->test, order.end());
    if (order.snapshot()) scripts_.shard().save(machine_, order.end());
  }

 private:
  const LossSpec& loss_spec(size_t loss) const {
    return *graph_.layers[scripts_.losses()[loss]->layer()].definition.loss;
  }

  Loader::Settings loader_settings(const Dataset& data, Range batches, bool shuffled) const {
    Loader::Settings settings{plan_.batch_size(), plan_.micro_batch_size(), batches,
                              shuffled ? Loader::Order::kShuffled : Loader::Order::kAsStored, plan_.seed()};
    if (data.is_text && graph_.carries_state()) settings.order = Loader::Order::kInStreams;
    for (const WorkerScripts::Feed& feed : scripts_.feeds()) settings.feeds.push_back(feed.source);
    for (size_t i = 0; i < scales_.size(); ++i) {
      const LossSpec& loss = loss_spec(i);
      settings.counters.push_back({loss.field, loss.kind == LossSpec::Kind::kClasses, loss.class_weights});
    }
    return settings;
  }

  void train(Range steps) {
    wire::Envelope report;
    Clock::time_point last_step = Clock::now();

    for (int64_t step = steps.begin; step < steps.end; ++step) {
      const Loader::Batch& batch = loader_->next();
      scripts_.shard().begin_step(machine_.device(), step);
      run_batch(Mode::kTrain, batch, step);
      double loss = 0;
      for (size_t i = 0; i < scales_.size(); ++i) {
        loss += weighted_total(i) * scales_[i];
        if (std::isfinite(static_cast<float>(loss))) continue;
        throw RunError(R"(the loss "{}" is NaN or infinite at step {}; try a lower learning_rate, or scale the data)",
                       graph_.layers[scripts_.losses()[i]->layer()].name, step + 1);
      }
      scripts_.shard().end_step(machine_.device(), step);
      const Clock::time_point now = Clock::now();
      wire::Report::Step& entry = *report.mutable_report()->add_steps();
      entry.set_step(step + 1);
      entry.set_loss(loss);
      entry.set_seconds(std::chrono::duration<double>(now - std::exchange(last_step, now)).count());
      if (now - last_report_ >= kReportPeriod || step + 1 == steps.end) {
        send(report);
        report.mutable_report()->Clear();
        last_report_ = now;
      }
    }
  }

  void test(const Dataset& data, int64_t step) {
    const int64_t batches = ceil_div(data.samples(), plan_.batch_size());
    Loader loader(data, loader_settings(data, {0, batches}, false), machine_.device());
    wire::Envelope report;
    wire::Report::Test& result = *report.mutable_report()->mutable_test();
    Tally tally(*graph_.layers[graph_.main_loss()].definition.loss, job_.evaluate(), result);
    std::vector<double> sums(scales_.size());
    std::vector<double> counts(scales_.size());
    for (int64_t index = 0; index < batches; ++index) {
      const Loader::Batch& batch = loader.next();
      run_batch(Mode::kTest, batch, step);
      for (size_t i = 0; i < sums.size(); ++i) {
        sums[i] += weighted_total(i);
        counts[i] += batch.counts[i];
      }
      if (scripts_.verdicts()) count_verdicts(batch.samples, tally);
    }
    for (size_t i = 0; i < sums.size(); ++i) result.set_loss(result.loss() + (counts[i] > 0 ? sums[i] / counts[i] : 0));
    send(report);
  }

  void count_verdicts(int64_t samples, Tally& tally) {
    verdicts_.resize(scripts_.verdicts().bytes() / sizeof(op::Verdict));
    machine_.device().download(verdicts_.data(), scripts_.verdicts());
    machine_.device().synchronize();
    const Range rows = scripts_.judged_rows();
    const int64_t targets = graph_.layers[graph_.main_loss()].definition.loss->targets;
    for (int64_t pass = 0; pass * plan_.micro_batch_size() < samples; ++pass) {
      const int64_t judged = intersect(rows, Range{0, samples - pass * plan_.micro_batch_size()}).size();
      tally.add(std::span(verdicts_).subspan(pass * rows.size() * targets, judged * targets));
    }
  }

  void run_batch(Mode mode, const Loader::Batch& batch, int64_t step) {
    Device& device = machine_.device();
    machine_.channels().throw_if_aborted();
    step_ = step;
    device.upload(scripts_.step(), &step_);
    for (size_t i = 0; i < batch.feeds.size(); ++i) feed(scripts_.feeds()[i].tensor, batch.feeds[i]);
    for (size_t i = 0; i < scales_.size(); ++i)
      scales_[i] = batch.counts[i] > 0 ? static_cast<float>(1 / batch.counts[i]) : 0;
    if (!scales_.empty()) device.upload(scripts_.loss_scales(), scales_.data());
    if (batch.begins_epoch) forget_.at(mode).run(step);
    programs_.at({mode, batch.samples}).run(step);
    if (!totals_.empty()) device.download(totals_.data(), scripts_.loss_totals());
    device.synchronize();
  }

  // A device that can read the loader's memory needs no copy.
  void feed(const Tensor& tensor, const Memory& rows) {
    if (!machine_.device().shares_host_memory()) return machine_.device().upload(tensor, rows.get());
    tensor.storage()->address = rows.get();
    tensor.storage()->lender = rows;
  }

  // This worker's part of a loss's sum over the last batch.
  double weighted_total(size_t loss) const {
    double total = 0;
    for (size_t at = loss; at < totals_.size(); at += scales_.size()) total += totals_[at];
    return loss_spec(loss).weight * total;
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
  Program start_;
  std::map<Mode, Program> forget_;
  std::map<std::pair<Mode, int64_t>, Program> programs_;
  std::optional<Loader> loader_;
  Clock::time_point last_report_;
  // The host's side of the scripts' tensors.
  int64_t step_ = 0;
  std::vector<float> scales_, totals_;
  std::vector<op::Verdict> verdicts_;
};

}  // namespace

Duties worker_duties(DataFolder& folder, DeviceFactory make_device) {
  const auto make_role = [&folder, make_device = std::move(make_device)](const wire::Assignment& assignment,
                                                                         Channels& channels) {
    return std::make_unique<Worker>(assignment, channels, folder,
                                    make_device({assignment.plan().nodes(assignment.node()).threads(),
                                                 assignment.job().precision() == proto::Precision::BF16}));
  };
  return {make_role, [&folder](const proto::Job& job) { return folder.open(job)->shape; }};
}

}  // namespace weft
