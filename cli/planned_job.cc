#include "cli/planned_job.h"

#include <absl/strings/escaping.h>

#include "common/job/job_check.h"

namespace weft {

JobFile read_job(const JobOptions& options) {
  JobFile file = JobFile::read(options.job);
  for (const std::string& text : options.settings) file.set(text, "--set");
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
      planning(file.locating_errors([&] { return Planning(file.job(), data.open(file.job())->shape); })) {
  if (!file.job().has_init()) return;
  file.locating_errors([&] { const WeightsFile matched(file.job().init(), data.root(), planning.plan); });
}

Mission PlannedJob::mission() const {
  const proto::Cluster& cluster = file.job().cluster();
  const auto planner = [this, &cluster](const proto::Job& job, const plan::DataShape& shape, const Team& team) {
    if (job.cluster().SerializeAsString() != cluster.SerializeAsString()) return plan_for_team(job, shape, team);
    planning.check_memory(team);
    return planning.plan;
  };
  return {.job = file.job(),
          .data = planning.data,
          .init_root = data.root(),
          .quota = {cluster.workers(), cluster.servers()},
          .planner = planner};
}

}  // namespace weft
