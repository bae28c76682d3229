#include "server/supervisor.h"

#include <absl/cleanup/cleanup.h>
#include <fmt/ranges.h>

#include "common/clock.h"
#include "common/job/job_check.h"
#include "common/plan_queries.h"

namespace weft {
namespace {

// Losses in a row with no new step between them, after which the job itself is the likely cause.
constexpr int kMostFruitlessLosses = 20;
// A node that is blamed this often in a row, though the coordinator hears it, is left out for a while.
constexpr int kStrikesToBeBenched = 2;
constexpr std::chrono::minutes kTimeOnTheBench{5};

void collect_named_workers(const google::protobuf::RepeatedPtrField<proto::Layer>& layers, std::set<int>& named) {
  for (const proto::Layer& layer : layers) {
    named.insert(layer.workers().begin(), layer.workers().end());
    collect_named_workers(layer.sequential().layer(), named);
  }
}

std::vector<uint64_t> instances_of(const Team& team) {
  std::vector<uint64_t> instances(team.members.size());
  std::ranges::transform(team.members, instances.begin(), &wire::Member::instance);
  return instances;
}

class Supervisor {
 public:
  Supervisor(Coordinator& coordinator, const Mission& mission, RunFolder& folder)
      : coordinator_(coordinator),
        mission_(mission),
        folder_(folder),
        data_(mission.data),
        quota_(mission.quota),
        has_run_(mission.has_run) {
    quota_.makes_do = true;
  }

  Outcome run(Team team) {
    std::set<int> named;
    collect_named_workers(mission_.job.net().layer(), named);
    for (const wire::Member& member : team.members) {
      const plan::Node& node = member.node();
      if (node.role() == plan::Node::WORKER && member.pinned() && named.contains(node.rank()))
        quota_.needed.insert(node.rank());
    }
    for (;; team = coordinator_.choose_team(current_quota())) {
      try {
        if (!is_fit(team)) {
          wait();
          continue;
        }
        if (Outcome outcome = attempt(team); outcome.finished) {
          folder_.report()->end(outcome.step < plan_.steps() ? "stopped early" : "done");
          return outcome;
        }
      } catch (const LinkError& loss) {
        note(loss, team);
      }
      coordinator_.call_roll();
    }
  }

 private:
  const Quota& current_quota() {
    if (Clock::now() > bench_ends_) quota_.benched.clear();
    return quota_;
  }

  proto::Job job_for(const Team& team) const {
    proto::Job job = mission_.job;
    const int workers = team.count(plan::Node::WORKER);
    const int servers = team.count(plan::Node::SERVER);
    if (workers != job.cluster().workers()) job.mutable_cluster()->set_workers(workers);
    if (servers != job.cluster().servers()) job.mutable_cluster()->set_servers(servers);
    if (!has_run_) return job;
    // The nodes may no longer be those that the user had in mind.
    const proto::Cluster& asked = mission_.job.cluster();
    proto::Cluster& cluster = *job.mutable_cluster();
    if (asked.shares_size() != workers) cluster.clear_shares();
    if (workers != asked.workers() || servers != asked.servers()) cluster.clear_strategy();
    if (asked.groups() > 1) cluster.set_groups(std::max(1, workers / group_size(asked)));
    return job;
  }

  plan::Plan plan_for(const Team& team, bool measuring) {
    const proto::Job job = job_for(team);
    check_job(job);
    PlanRequest request{
        job, *data_, describe_team(team), nullptr, folder_.last_strategy(job), !mission_.job.cluster().has_servers()};
    if (measuring) request.measure = [&] { return coordinator_.survey(job, *data_, team, has_run_); };
    plan::Plan plan = mission_.planner(request);
    team.give_threads(plan, [&](int node) { return is_used(plan, node); });
    return plan;
  }

  // Plans for the team, unless it was the last one planned for. If it cannot hold the job, obstacle_ says why.
  bool is_fit(const Team& team) {
    if (!team.missing.empty()) {
      planned_for_.clear();
      obstacle_ = fmt::format("{}", fmt::join(team.missing, ", "));
      return false;
    }
    if (instances_of(team) == planned_for_) return obstacle_.empty();
    if (!data_) data_ = coordinator_.inspect(job_for(team), team.members.front());
    planned_for_.clear();
    obstacle_.clear();
    try {
      plan_ = plan_for(team, /*measuring=*/true);
    } catch (const InputError& error) {
      if (!has_run_) throw;
      obstacle_ = fmt::format("other nodes, because {}", error.what());
    }
    planned_for_ = instances_of(team);
    return obstacle_.empty();
  }

  void wait() {
    // A doubtful node is better than none.
    quota_.benched.clear();
    if (announced_.empty()) waiting_since_ = Clock::now();
    if (std::exchange(announced_, obstacle_) != obstacle_) mission_.on_wait(obstacle_);
    if (mission_.patience && seconds_since(waiting_since_) > *mission_.patience) {
      throw RunError("waited {} s in vain for {}", *mission_.patience, obstacle_);
    }
    coordinator_.pause();
  }

  Outcome attempt(const Team& team) {
    if (!std::exchange(announced_, "").empty()) mission_.on_wait("");
    const proto::Job job = job_for(team);
    const plan::Plan& plan = plan_;
    const std::optional<Checkpoint> checkpoint = folder_.find_start(job, plan);
    const stored::Checkpoint origin = checkpoint ? checkpoint->record : stored::Checkpoint();
    if (folder_.is_done(job, plan, checkpoint)) return outcome_of_done_run(plan, checkpoint);
    std::optional<WeightsFile> weights;
    if (checkpoint) {
      weights.emplace(checkpoint->path, plan);
    } else if (job.has_init()) {
      weights.emplace(job.init(), mission_.init_root, plan);
    }
    wire::Start start;
    start.set_step(origin.step());
    start.set_sends_weights(weights.has_value());
    start.set_sends_state(checkpoint.has_value());
    start.set_traces(mission_.traces);
    folder_.begin(job, plan, origin);
    folder_.report()->set_cluster(team.members, mission_.charter(job, plan));
    mission_.on_start(plan, team, start.step());

    const auto on_step = [&](const StepResult& step) {
      has_run_ = true;
      if (step.step > furthest_) {
        furthest_ = step.step;
        fruitless_ = 0;
        strikes_.clear();
      }
      mission_.on_step(step);
    };
    const auto should_stop = [&] { return coordinator_.wants_stop() || has_outgrown(team); };
    return coordinator_.run({job, plan, origin, start, weights, folder_, has_run_, on_step, mission_.on_test,
                             mission_.on_time_use, should_stop},
                            team);
  }

  // Whether more nodes are there now, and could hold the job.
  bool has_outgrown(const Team& team) {
    if (!has_run_) return false;
    const Team present = coordinator_.choose_team(current_quota());
    if (present.members.size() <= team.members.size() || !present.missing.empty()) return false;
    if (std::exchange(considered_, instances_of(present)) == instances_of(present)) return considered_fits_;
    try {
      plan_for(present, /*measuring=*/false);
      return considered_fits_ = true;
    } catch (const InputError&) {
      return considered_fits_ = false;
    }
  }

  void note(const LinkError& loss, const Team& team) {
    if (++fruitless_ > kMostFruitlessLosses)
      throw RunError("{}; after {} such losses in a row, the job gives up", loss.what(), kMostFruitlessLosses);
    has_run_ = has_run_ || data_.has_value();
    mission_.log(fmt::format("{}; recovering", loss.what()));
    const auto suspect = static_cast<size_t>(loss.suspect().value_or(-1));
    if (suspect >= team.members.size() || ++strikes_[team.members[suspect].instance()] < kStrikesToBeBenched) return;
    mission_.log(fmt::format("trying without {}", describe_member(team.members[suspect])));
    quota_.benched.insert(team.members[suspect].instance());
    bench_ends_ = Clock::now() + kTimeOnTheBench;
  }

  Coordinator& coordinator_;
  const Mission& mission_;
  RunFolder& folder_;
  std::optional<plan::DataShape> data_;
  Quota quota_;
  bool has_run_;

  std::vector<uint64_t> planned_for_;
  plan::Plan plan_;

  // What that team lacks, and what the job last said that it waits for.
  std::string obstacle_, announced_;
  Clock::time_point waiting_since_, bench_ends_;
  // The last larger team that was there.
  std::vector<uint64_t> considered_;
  bool considered_fits_ = false;

  // Since the furthest step was reached: the losses, and how many of them each instance was blamed for.
  int64_t furthest_ = 0;
  int fruitless_ = 0;
  std::map<uint64_t, int> strikes_;
};

}  // namespace

Outcome outcome_of_done_run(const plan::Plan& plan, const std::optional<Checkpoint>& end) {
  if (!end) return {.finished = true, .step = plan.steps()};
  return {.finished = true, .step = end->record.step(), .standing = end->record.standing()};
}

Outcome supervise(Coordinator& coordinator, const Mission& mission, RunFolder& folder, Team first_team) {
  const absl::Cleanup save_report = [&] {
    if (std::uncaught_exceptions() > 0) folder.report()->end("unfinished");
    folder.save_report();
  };
  try {
    return Supervisor(coordinator, mission, folder).run(std::move(first_team));
  } catch (const RunError& error) {
    folder.checkpoints().settle();
    if (folder.checkpoints().saved_step() == 0) throw;
    throw RunError("{}; step {} is saved as a checkpoint", error.what(), folder.checkpoints().saved_step());
  }
}

}  // namespace weft
