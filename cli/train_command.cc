#include "cli/train_command.h"

#include <csignal>

#include "cli/json_output.h"
#include "cli/local_cluster.h"
#include "cli/plan_chart.h"
#include "cli/plan_command.h"
#include "cli/progress.h"
#include "cli/signal_watch.h"
#include "cli/trace.h"
#include "common/clock.h"
#include "common/plan_queries.h"
#include "common/text.h"
#include "server/referee.h"

namespace weft {
namespace {

// Nodes that this program starts itself. Those on other hosts may take as long as they like.
constexpr double kSecondsToStart = 60;

// Unlike fmt::print, this does not end the training when nobody reads standard error any more.
void say(const std::string& text) { std::fputs((text + "\n").c_str(), stderr); }

std::unique_ptr<LocalCluster> start_cluster(PlannedJob& job, const TrainOptions& options) {
  const proto::Cluster& cluster = job.file.job().cluster();
  // Nodes that join choose their own devices.
  const LocalNodes nodes{job.net.plan, job.data, options.threads,
                         options.listen ? assign_devices(options.device, 1)
                                        : assign_devices(options.device, cluster.workers(), cluster.servers())};
  if (options.listen) return start_listening(nodes, *options.listen);
  return options.processes ? start_processes(nodes) : start_threads(nodes);
}

// As a cluster that has only this job.
Overview overview_of(const PlannedJob& job, Coordinator& coordinator, const RunFolder& folder) {
  Overview overview{.running = 1, .report = folder.report(), .folder_of = [&](uint64_t) {
                      return folder.model_path().parent_path();
                    }};
  coordinator.list_members(overview.status);
  wire::JobRecord& record = *overview.status.add_jobs();
  record.set_id(overview.running);
  record.set_name(job.file.job().name());
  record.set_state(wire::JobRecord::RUNNING);
  record.set_steps(job.net.plan.steps());
  if (const Json run = overview.report->summary(); !run.is_null()) {
    record.set_step(run.at("step"));
    record.set_loss(run.at("loss"));
  }
  return overview;
}

std::string describe_result(const PlannedJob& job, const Outcome& outcome, double seconds,
                            const TrainOptions& options) {
  const bool stopped_early = outcome.step < job.net.plan.steps();
  const std::string model = options.out / RunFolder::kModel;
  const std::string best = options.out / RunFolder::kBest;
  const stored::Standing& standing = outcome.standing;
  if (!options.json) {
    std::string text = fmt::format("Trained {} in {:.1f} s\n", count_of(outcome.step, "step"), seconds);
    if (stopped_early) {
      text += fmt::format("Stopped early, since {} did not improve in {}\n", standing.metric(),
                          count_of(standing.misses(), "measurement"));
    }
    if (outcome.test) text += describe(*outcome.test) + "\n";
    if (standing.has_best()) text += fmt::format("{}, in {}\n", describe(standing), best);
    return text + fmt::format("Saved {}\n", model);
  }
  nlohmann::ordered_json json{{"name", job.file.job().name()},
                              {"steps", outcome.step},
                              {"seconds", seconds},
                              {"model", model},
                              {"bytes_sent", traffic_json(outcome.bytes_sent)}};
  if (outcome.last_step) json["loss"] = outcome.last_step->loss;
  if (outcome.test) json["test"] = test_json(*outcome.test);
  if (!job.net.data.class_names().empty()) json["classes"] = job.net.data.class_names();
  if (standing.has_best()) {
    json["best"] = best_json(standing);
    json["best"]["model"] = best;
    json["stopped_early"] = stopped_early;
  }
  return dump(json) + "\n";
}

}  // namespace

std::string train(PlannedJob& job, const TrainOptions& options) {
  const proto::Job& settings = job.file.job();
  const plan::Plan& plan = job.net.plan;
  RunFolder folder(options.out, options.resume, say);
  if (options.resume) {
    if (const std::optional<Checkpoint> end = folder.find_start(settings, plan); folder.is_done(settings, plan, end)) {
      say("This run is already done");
      return describe_result(job, outcome_of_done_run(plan, end), 0, options);
    }
  }
  const std::unique_ptr<LocalCluster> cluster = start_cluster(job, options);
  Coordinator& coordinator = cluster->coordinator();
  const auto interrupts = watch_signals({SIGINT, SIGTERM}, [&](int) { coordinator.interrupt("interrupted"); });
  const auto page_server = serve_page(options.page, [&] { return overview_of(job, coordinator, folder); });
  if (options.listen) log_to_standard_error("listening on " + describe_address(coordinator.address()));

  std::optional<Progress> progress;
  std::optional<Trace> trace;
  Mission mission = job.mission();
  mission.charter = chart_plan;
  if (options.listen) {
    mission.quota.workers.reset();
  } else {
    mission.patience = kSecondsToStart;
  }
  mission.log = [&](const std::string& text) {
    progress.reset();
    say(text);
  };
  mission.on_start = [&](const plan::Plan& current, const Team& team, int64_t step) {
    mission.log(
        fmt::format("Training {} {} on {}", settings.name(), describe_steps(current, step), describe_cluster(current)));
    for (const std::string& note : team.notes(settings, current)) say("Note: " + note);
    progress.emplace(plan.steps(), samples_per_step(plan));
    if (options.trace) trace.emplace(job.net.graph, current);
  };
  mission.traces = options.trace;
  if (options.trace) mission.on_time_use = [&](int node, const wire::TimeUse& time) { trace->add(node, time); };
  mission.on_step = [&](const StepResult& step) { progress->show(step); };
  mission.on_test = [&](const TestResult& test, const stored::Standing& standing) { progress->show(test, standing); };
  mission.on_wait = [&](const std::string& lack) {
    if (!lack.empty()) mission.log("Waiting for " + lack);
  };

  const Team team =
      coordinator.await_team(settings.cluster().workers(), settings.cluster().servers(), mission.patience);
  const auto start = Clock::now();
  const Outcome outcome = supervise(coordinator, mission, folder, team);
  const double seconds = seconds_since(start);
  if (options.listen) coordinator.dismiss();
  if (trace) {
    trace->save(options.out / "trace.json");
    mission.log(fmt::format("\n{}\nSaved {}, for Perfetto\n", trace->summary(), (options.out / "trace.json").string()));
  }
  return describe_result(job, outcome, seconds, options);
}

}  // namespace weft
