#include "cli/train_command.h"

#include <csignal>

#include "cli/json_output.h"
#include "cli/local_cluster.h"
#include "cli/plan_command.h"
#include "cli/progress.h"
#include "cli/signal_watch.h"
#include "common/device/cpu/cpu_device.h"
#include "common/host.h"
#include "common/text.h"

namespace weft {
namespace {

// Linux would grant the memory, and kill the process once it was touched.
void check_memory(const PlannedJob& job) {
  uint64_t lasting = 0;
  uint64_t temporary = 0;
  for (const NodeBudget& budget : job.budgets) {
    lasting += budget.lasting_bytes;
    temporary += budget.temporary_bytes;
  }
  if (lasting + temporary <= usable_memory()) return;
  throw InputError("the job needs {} for weights and their state and {} for activations, but this host has {}; {}",
                   format_bytes(lasting), format_bytes(temporary), format_bytes(usable_memory()),
                   lasting > temporary ? "use a smaller net or fewer workers" : "use a smaller batch_size");
}

Outcome run_on_this_host(PlannedJob& job, const TrainOptions& options, RunFolder& folder) {
  const std::unique_ptr<LocalCluster> cluster =
      options.processes ? start_processes(job.plan, job.data) : start_threads(job.plan, job.data, make_cpu_device);
  const auto interrupts = watch_signals({SIGINT, SIGTERM}, [&](int) { cluster->coordinator().fail("interrupted"); });
  const int64_t samples = job.plan.data().train_samples();
  Progress progress(job.plan.steps(),
                    static_cast<double>(samples) / static_cast<double>(ceil_div(samples, job.plan.batch_size())));
  return cluster->coordinator().run({.job = job.file.job(),
                                     .plan = job.plan,
                                     .initial_weights = job.initial_weights,
                                     .folder = folder,
                                     .on_step = [&](const StepResult& step) { progress.show(step); }});
}

}  // namespace

std::string train(PlannedJob& job, const TrainOptions& options) {
  check_memory(job);
  RunFolder folder(options.out, job.file.job(), job.plan);
  fmt::println(stderr, "Training {} for {} on {}", job.file.job().name(), count_of(job.plan.steps(), "step"),
               describe_cluster(job.plan));
  const auto start = std::chrono::steady_clock::now();
  const Outcome outcome = run_on_this_host(job, options, folder);
  const double seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();

  if (options.json) {
    nlohmann::ordered_json json{{"name", job.file.job().name()},
                                {"steps", job.plan.steps()},
                                {"seconds", seconds},
                                {"model", folder.model_path().string()},
                                {"bytes_sent", traffic_json(outcome.bytes_sent)}};
    if (outcome.last_step) json["loss"] = outcome.last_step->loss;
    if (const auto& test = outcome.test) {
      json["test"] = {{"loss", test->loss}, {"accuracy", test->accuracy}, {"samples", test->samples}};
    }
    return dump(json) + "\n";
  }
  std::string text = fmt::format("Trained {} in {:.1f} s\n", count_of(job.plan.steps(), "step"), seconds);
  if (const auto& test = outcome.test) {
    text += fmt::format("Test accuracy {:.4f}, loss {:.4f}, on {}\n", test->accuracy, test->loss,
                        count_of(test->samples, "sample"));
  }
  return text + fmt::format("Saved {}\n", folder.model_path().string());
}

}  // namespace weft
