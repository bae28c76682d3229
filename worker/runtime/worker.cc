#include "worker/runtime/worker.h"

#include <chrono>

#include "worker/data/loader.h"
#include "worker/runtime/scripts.h"

namespace weft {
namespace {

using Clock = std::chrono::steady_clock;

// Steps are reported together, so that a fast net does not wake the coordinator on each.
constexpr std::chrono::milliseconds kReportPeriod{100};

class Worker final : public Role {
 public:
  Worker(const wire::Assignment& assignment, Channels& channels, DataFolder& folder, std::unique_ptr<Device> device)
      : plan_(assignment.plan()),
        data_(folder.open(assignment.job())),
        graph_(build_graph(assignment.job(), plan_.data())),
        machine_(std::move(device), channels),
        scripts_(graph_, plan_, assignment.node(), machine_.arena()),
        publish_(scripts_.shard().publish_script(), machine_),
        totals_(scripts_.losses().size()) {
    check_same_data(data_->shape, plan_.data());
    if (assignment.job().data().shuffle()) shuffle_seed_ = plan_.seed();
    for (const auto& kind : step_kinds(plan_)) {
      programs_.try_emplace(kind, scripts_.write(kind.first, kind.second), machine_);
    }
    scripts_.shard().connect(channels);
    machine_.allocate();
  }

  void run() override {
    scripts_.shard().load(machine_);
    publish_.run(0);
    train();
    if (data_->test) test(*data_->test);
    scripts_.shard().save(machine_, plan_.steps());
  }

 private:
  Loader start_loader(const Dataset& data, int64_t batches, std::optional<uint64_t> seed) {
    return {
        data, {plan_.batch_size(), batches, seed, scripts_.inputs().rows, scripts_.labels().rows}, machine_.device()};
  }

  void train() {
    Loader loader = start_loader(data_->train, plan_.steps(), shuffle_seed_);
    wire::Envelope report;
    Clock::time_point last_step = Clock::now();
    Clock::time_point last_report;
    for (int64_t step = 0; step < plan_.steps(); ++step) {
      const Loader::Batch& batch = loader.next();
      scripts_.shard().begin_step(machine_.device(), step);
      const double loss_sum = run_batch(Mode::kTrain, batch, step);
      const Clock::time_point now = Clock::now();
      wire::Report::Step& entry = *report.mutable_report()->add_steps();
      entry.set_step(step + 1);
      entry.set_loss(loss_sum / static_cast<double>(std::max<int64_t>(batch.targets, 1)));
      entry.set_seconds(std::chrono::duration<double>(now - std::exchange(last_step, now)).count());
      if (now - last_report >= kReportPeriod || step + 1 == plan_.steps()) {
        send(report);
        report.mutable_report()->Clear();
        last_report = now;
      }
    }
  }

  void test(const Dataset& data) {
    const int64_t batches = ceil_div(data.samples(), plan_.batch_size());
    Loader loader = start_loader(data, batches, std::nullopt);
    wire::Envelope report;
    wire::Report::Test& result = *report.mutable_report()->mutable_test();
    for (int64_t index = 0; index < batches; ++index) {
      const Loader::Batch& batch = loader.next();
      result.set_loss_sum(result.loss_sum() + run_batch(Mode::kTest, batch, plan_.steps()));
      result.set_targets(result.targets() + batch.targets);
      for (size_t i = 0; i < totals_.size(); ++i) {
        const plan::Part& part = *scripts_.losses()[i];
        if (part.layer() != graph_.main_loss()) continue;
        const Range rows = intersect(to_box(plan_.values(part.inputs(0)).box())[0], Range{0, batch.samples});
        result.set_samples(result.samples() + rows.size());
        result.set_correct(result.correct() + static_cast<int64_t>(totals_[i].correct));
      }
    }
    send(report);
  }

  // Returns this worker's part of the weighted sum of every target's loss.
  double run_batch(Mode mode, const Loader::Batch& batch, int64_t step) {
    Device& device = machine_.device();
    machine_.channels().throw_if_aborted();
    loss_scale_ = 1.0F / static_cast<float>(std::max<int64_t>(batch.targets, 1));
    device.upload(scripts_.inputs().tensor, batch.inputs.get());
    device.upload(scripts_.labels().tensor, batch.labels.get());
    device.upload(scripts_.loss_scale(), &loss_scale_);
    programs_.at({mode, batch.samples}).run(step);
    if (!totals_.empty()) device.download(totals_.data(), scripts_.loss_totals());
    device.synchronize();

    double loss_sum = 0;
    for (size_t i = 0; i < totals_.size(); ++i) {
      loss_sum += graph_.layers[scripts_.losses()[i]->layer()].definition.loss.value().weight * totals_[i].loss_sum;
    }
    return loss_sum;
  }

  void send(wire::Envelope& report) {
    if (!totals_.empty()) machine_.channels().tell(coordinator_number(plan_), report);
  }

  struct LossTotals {
    float loss_sum, correct;
  };

  const plan::Plan& plan_;
  const std::shared_ptr<const JobData> data_;
  const Graph graph_;
  std::optional<uint64_t> shuffle_seed_;
  Machine machine_;
  WorkerScripts scripts_;
  Program publish_;
  std::map<std::pair<Mode, int64_t>, Program> programs_;
  // The host's side of the scripts' loss scale and totals.
  float loss_scale_ = 0;
  std::vector<LossTotals> totals_;
};

}  // namespace

Duties worker_duties(DataFolder& folder, DeviceFactory make_device) {
  const auto make_role = [&folder, make_device = std::move(make_device)](const wire::Assignment& assignment,
                                                                         Channels& channels) {
    return std::make_unique<Worker>(assignment, channels, folder,
                                    make_device(assignment.plan().nodes(assignment.node()).threads()));
  };
  return {make_role, [&folder](const proto::Job& job) { return folder.open(job)->shape; }};
}

}  // namespace weft
