#include "cli/planned_job.h"

#include <absl/strings/escaping.h>

#include "common/job/job_check.h"

#include "common/plan_queries.h"

namespace weft {

namespace {

// The settings that make a job follow a saved plan.
std::string replay_of(const std::filesystem::path& path) {
  const plan::Plan plan = read_plan(path);
  proto::Job job;
  proto::Cluster& cluster = *job.mutable_cluster();
  cluster.set_workers(worker_count(plan));
  cluster.set_servers(plan.nodes_size() - cluster.workers());
  proto::Strategy& strategy = *cluster.mutable_strategy() = plan.cluster().strategy();
  strategy.clear_threads();
  for (const plan::Node& node : plan.nodes()) {
    if (node.has_threads()) strategy.add_threads(node.threads());
  }
  return to_text(job);
}

}  // namespace

JobFile read_job(const JobOptions& options) {
  JobFile file = JobFile::read(options.job);
  for (const std::string& text : options.settings) file.set(text, "--set");
  if (options.plan) file.set(replay_of(*options.plan), "--plan");
  if (options.workers) file.set(fmt::format("cluster {{ workers: {} }}", *options.workers), "--workers");
  if (options.servers) file.set(fmt::format("cluster {{ servers: {} }}", *options.servers), "--servers");
  if (options.init) {
    const std::string path = absl::CEscape(std::filesystem::absolute(*options.init).string());
    file.set(fmt::format(R"(init {{ file: "{}" }})", path), "--init");
  }
  file.locating_errors([&] { check_job(file.job()); });
  return file;
}

PlannedJob::PlannedJob(const JobOptions& options)
    : file(read_job(options)),
      data(options.data.value_or(options.job.parent_path()), DataFolder::Reach::kAnywhere),
      net(file.locating_errors([&] { return CheckedNet(file.job(), data.open(file.job())->shape); })) {
  if (!file.job().has_init()) return;
  file.locating_errors([&] { const WeightsFile matched(file.job().init(), data.root(), net.plan); });
}

Mission PlannedJob::mission() const {
  const proto::Cluster& cluster = file.job().cluster();
  return {.job = file.job(),
          .data = net.data,
          .init_root = data.root(),
          .quota = {cluster.workers(), cluster.servers()},
          .planner = plan_for_team};
}

}  // namespace weft
