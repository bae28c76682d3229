#include "server/job_service.h"

#include <fmt/ranges.h>

#include <ranges>

#include "common/error.h"
#include "common/job/job_check.h"
#include "common/plan_queries.h"
#include "common/text.h"
#include "common/transport/client.h"
#include "server/referee.h"

namespace weft {
namespace {

using wire::JobRecord;

// A job that keeps bringing its coordinator down must not do so for ever.
constexpr int kMostAttempts = 10;
constexpr size_t kMostJobsListed = 1000;
constexpr double kSecondsBetweenLogLines = 10;
// After a start, for the nodes that outlived the last coordinator to be heard, so that a queued job gets them all.
constexpr std::chrono::seconds kGatheringTime{1};

}  // namespace

JobService::JobService(Network& network, const std::filesystem::path& state, Planner planner, Log log, Charter charter)
    : planner_(std::move(planner)),
      charter_(std::move(charter)),
      log_(std::move(log)),
      store_(state),
      coordinator_(network, log_, std::bind_front(&JobService::answer, this)) {}

void JobService::serve() {
  requeue_interrupted_jobs();
  while (const std::optional<Turn> turn = next_turn()) {
    std::optional<wire::Failure> failure;
    try {
      run(*turn);
    } catch (const std::exception& error) {
      failure = to_failure(error);
    }
    finish(turn->id, failure);
    release_free_memory();
  }
}

void JobService::stop() {
  const std::scoped_lock lock(mutex_);
  stopping_ = true;
  coordinator_.interrupt("the coordinator was stopped");
  changed_.notify_all();
}

void JobService::note(uint64_t id, const std::string& text) {
  store_.log(id, text);
  log_(fmt::format("job {}: {}", id, text));
}

void JobService::requeue_interrupted_jobs() {
  std::unique_lock lock(mutex_);
  bool any_queued = false;
  for (auto& [id, record] : store_.records()) {
    if (record.state() == JobRecord::RUNNING) {
      const bool again = record.attempts() < kMostAttempts;
      record.set_state(again ? JobRecord::QUEUED : JobRecord::FAILED);
      if (!again)
        *record.mutable_failure() =
            to_failure(RunError("the coordinator died under it {} times with no checkpoint between", kMostAttempts));
      note(id, again ? "the coordinator died under it; queued again" : record.failure().message());
      store_.save(record);
    }
    any_queued = any_queued || record.state() == JobRecord::QUEUED;
  }
  if (any_queued) changed_.wait_for(lock, kGatheringTime, [&] { return stopping_; });
}

std::optional<JobService::Turn> JobService::next_turn() {
  std::unique_lock lock(mutex_);
  for (; !stopping_; changed_.wait_for(lock, kHeartbeatPeriod)) {
    for (auto& [id, record] : store_.records()) {
      if (record.state() != JobRecord::QUEUED) continue;
      // A job that has had its nodes once goes on with those that are left.
      const Quota quota{record.has_workers() ? std::optional(record.workers()) : std::nullopt,
                        record.has_servers() ? std::optional(record.servers()) : std::nullopt, record.steps() > 0};
      Team team = coordinator_.choose_team(quota);
      const std::string missing = fmt::format("{}", fmt::join(team.missing, ", "));
      if (missing != record.waiting_for() && !missing.empty()) note(id, "waiting for " + missing);
      record.set_waiting_for(missing);
      if (!missing.empty()) continue;

      record.set_state(JobRecord::RUNNING);
      if (record.started() == 0) record.set_started(seconds_since_1970());
      record.set_attempts(record.attempts() + 1);
      record.set_step(0);
      cancelled_ = false;
      coordinator_.forgive();
      return Turn{id, quota, std::move(team)};
    }
  }
  return std::nullopt;
}

void JobService::run(const Turn& turn) {
  const auto change_record = [&](const auto& change) {
    const std::scoped_lock lock(mutex_);
    change(store_.record(turn.id));
  };
  change_record([&](const JobRecord& record) { store_.save(record); });
  Mission mission{.job = store_.job(turn.id),
                  .init_root = store_.folder(turn.id),
                  .quota = turn.quota,
                  .has_run = turn.quota.makes_do,
                  .planner = planner_,
                  .charter = charter_,
                  .log = [&](const std::string& text) { note(turn.id, text); }};
  RunFolder folder(store_.run_folder(turn.id), /*resume=*/true, mission.log);
  change_record([&](const JobRecord&) { report_ = folder.report(); });
  int64_t steps = 0;
  int64_t first_step = 0;
  mission.on_start = [&](const plan::Plan& plan, const Team& team, int64_t step) {
    steps = plan.steps();
    first_step = step;
    std::vector<std::string> members(team.members.size());
    std::ranges::transform(team.members, members.begin(), describe_member);
    mission.log(fmt::format("training {} on {}", describe_steps(plan, step), fmt::join(members, ", ")));
    for (const std::string& remark : team.notes(mission.job, plan)) mission.log(remark);
    change_record([&](JobRecord& record) {
      record.set_steps(plan.steps());
      record.set_samples_per_step(samples_per_step(plan));
      store_.save(record);
    });
  };
  mission.on_wait = [&](const std::string& lack) {
    if (!lack.empty()) mission.log("waiting for " + lack);
    change_record([&](JobRecord& record) { record.set_waiting_for(lack); });
  };
  double unlogged_seconds = kSecondsBetweenLogLines;
  mission.on_step = [&](const StepResult& step) {
    change_record([&](JobRecord& record) {
      record.set_step(step.step);
      record.set_loss(step.loss);
      record.set_step_seconds(step.seconds);
      if (record.attempts() == 1 || folder.checkpoints().saved_step() <= first_step) return;
      record.set_attempts(1);
      store_.save(record);
    });
    unlogged_seconds += step.seconds;
    if (unlogged_seconds < kSecondsBetweenLogLines && step.step < steps) return;
    unlogged_seconds = 0;
    store_.log(turn.id, fmt::format("step {} of {}, loss {:.4f}", step.step, steps, step.loss));
  };

  mission.on_test = [&](const TestResult& test, const stored::Standing& standing) {
    change_record([&](JobRecord& record) {
      *record.mutable_test() = test;
      if (standing.has_best()) *record.mutable_standing() = standing;
    });
  };

  const Outcome outcome = supervise(coordinator_, mission, folder, turn.team);
  if (outcome.step < steps) store_.log(turn.id, fmt::format("stopped early, at step {}", outcome.step));
  if (outcome.test) store_.log(turn.id, describe(*outcome.test));
  if (outcome.standing.has_best()) store_.log(turn.id, describe(outcome.standing));
  change_record([&](JobRecord& record) { record.set_step(outcome.step); });
}

void JobService::finish(uint64_t id, const std::optional<wire::Failure>& failure) {
  const std::scoped_lock lock(mutex_);
  JobRecord& record = store_.record(id);
  report_.reset();
  record.clear_waiting_for();
  if (!failure) {
    record.set_state(JobRecord::DONE);
    note(id, "done");
  } else if (cancelled_) {
    record.set_state(JobRecord::CANCELLED);
    note(id, "cancelled");
  } else if (stopping_) {
    record.set_state(JobRecord::QUEUED);
    record.set_attempts(record.attempts() - 1);
    note(id, failure->message() + "; queued again");
  } else {
    record.set_state(JobRecord::FAILED);
    *record.mutable_failure() = *failure;
    note(id, "failed: " + failure->message());
  }
  if (record.state() != JobRecord::QUEUED) record.set_ended(seconds_since_1970());
  try {
    store_.save(record);
  } catch (const RunError& error) {
    // A full disk ends the job that filled it, and not the cluster.
    log_(error.what());
  }
}

wire::Reply JobService::answer(const wire::Request& request) {
  wire::Reply reply;
  // These two move megabytes and touch no record, so they should not hold up the running job's reports.
  if (request.has_upload()) {
    store_.upload(request.upload());
    return reply;
  }
  std::unique_lock lock(mutex_);
  if (request.has_read()) {
    store_.record(request.read().job());
    lock.unlock();
    reply.set_data(store_.read(request.read()));
  } else if (request.has_submit()) {
    check_job(request.submit().job());
    *reply.add_jobs() = store_.add(request.submit());
    changed_.notify_all();
  } else if (request.has_cancel()) {
    cancel(store_.record(request.cancel()));
  } else if (request.status() != 0) {
    *reply.add_jobs() = store_.record(request.status());
    for (const std::string& name : store_.run_files(request.status())) reply.add_files(name);
  } else {
    list_jobs(reply);
  }
  return reply;
}

void JobService::list_jobs(wire::Reply& status) {
  const size_t unlisted = store_.records().size() - std::min(store_.records().size(), kMostJobsListed);
  for (const auto& [id, record] : store_.records() | std::views::drop(unlisted)) *status.add_jobs() = record;
}

Overview JobService::overview() {
  Overview overview{.folder_of = [this](uint64_t id) { return store_.run_folder(id); }};
  coordinator_.list_members(overview.status);
  const std::scoped_lock lock(mutex_);
  list_jobs(overview.status);
  for (JobRecord& record : *overview.status.mutable_jobs()) {
    if (record.state() == JobRecord::RUNNING) overview.running = record.id();
    if (record.has_test()) record.mutable_test()->clear_confusion();
  }
  overview.report = report_;
  return overview;
}

void JobService::cancel(JobRecord& record) {
  if (record.state() == JobRecord::RUNNING) {
    cancelled_ = true;
    coordinator_.fail("cancelled");
  } else if (record.state() == JobRecord::QUEUED) {
    record.set_state(JobRecord::CANCELLED);
    record.set_ended(seconds_since_1970());
    record.clear_waiting_for();
    note(record.id(), "cancelled");
    store_.save(record);
  }
}

}  // namespace weft
