#include "cli/budgets.h"

#include "common/device/cpu/cpu_device.h"
#include "common/program/rehearsal.h"
#include "server/asynchronous_server.h"
#include "server/parameter_server.h"
#include "worker/runtime/scripts.h"

namespace weft {
namespace {

// Stands in for one node. It goes through every kind of step, and twice through the first, since the second time starts
// with transfers under way. With local steps, it reconciles after each.
class Understudy {
 public:
  Understudy(const proto::Job& job, const plan::Plan& plan, const Device& device)
      : plan_(plan), cache_(cache_of(job)), device_(device) {}

  void play_worker(const Graph& graph, int node) {
    const WorkerScripts worker(graph, plan_, node, arena_);
    const Weights& weights = worker.weights();
    const bool reconciles = plan_.cluster().has_local_steps();
    const int turns = turn_count(plan_.cluster());
    int64_t tick = 0;
    play(worker.start_script(), tick);
    const auto reconcile = [&](int64_t per_steps) {
      play(weights.fetch_script(), tick);
      if (tick > 0) play(weights.reconcile_script(), tick - 1, per_steps);
      play(weights.adopt_script(), tick);
    };
    if (reconciles) reconcile(0);
    for (const auto& [mode, samples] : step_kinds(plan_)) {
      if (mode == Mode::kTest && turn_of(plan_.cluster(), node) > 0) continue;
      Script script = worker.write(mode, samples);
      if (tick == 0) {
        note(script, tick++, turns);
        if (reconciles) reconcile(reconciliation_period(plan_.cluster()));
      }
      play(std::move(script), tick);
      if (mode == Mode::kTest) continue;
      ++tick;
      if (reconciles) reconcile(0);
    }
  }

  void play_server(int node) {
    const Shard shard(plan_, node, arena_);
    const auto steps = 1 + std::ranges::count(step_kinds(plan_), Mode::kTrain, &std::pair<Mode, int64_t>::first);
    if (!plan_.cluster().has_asynchronous()) {
      play(shard.publish_script(), 0);
      for (int step = 0; step < steps; ++step)
        play(server_script(plan_, shard), step, step == 0 ? reconciliation_period(plan_.cluster()) : 0);
      return;
    }
    // In one of the orders in which gradients may come.
    const int turns = turn_count(plan_.cluster());
    std::vector<Script> answers;
    for (int turn = 0; turn < turns; ++turn)
      note(answers.emplace_back(answer_scripts(plan_, shard, turn, arena_).ahead), 0, turns);
    for (int step = 0; step < steps * turns; ++step) {
      play(server_script(plan_, shard, step % turns), step, step < turns ? turns : 0);
      note(answers[step % turns], step, 0);
    }
  }

  NodeBudget budget() const { return {arena_.lasting_bytes(), arena_.temporary_bytes(), bytes_per_step_}; }
  std::vector<Cue> cues() && { return std::move(cues_); }

 private:
  // Its bytes count as sent once in `per_steps` steps, unless that is zero.
  void note(const Script& script, int64_t tick, int64_t per_steps) {
    for (const Instruction& instruction : script) {
      if (const auto* collective = std::get_if<Collective>(&instruction)) add_cues(cues_, *collective);
      const auto* transfer = std::get_if<Transfer>(&instruction);
      if (transfer == nullptr) continue;
      if (transfer->kind == Transfer::Kind::kRefresh && std::exchange(refreshed_[transfer->edge], tick + 1) == tick + 1)
        continue;
      cues_.push_back({transfer->kind, transfer->edge, transfer->bytes_on_wire()});
    }
    if (per_steps == 0) return;
    const TrafficBytes bytes = bytes_sent_by(script);
    for (size_t kind = 0; kind < kTrafficKinds; ++kind) bytes_per_step_[kind] += bytes[kind] / per_steps;
  }

  void play(Script script, int64_t tick, int64_t per_steps = 0) {
    note(script, tick, per_steps);
    lay_out(std::move(script), device_, arena_, cache_);
  }

  const plan::Plan& plan_;
  const Cache cache_;
  const Device& device_;
  Arena arena_;
  std::vector<Cue> cues_;
  // By edge: one more than the tick of its last refresh.
  std::map<Edge, int64_t> refreshed_;
  TrafficBytes bytes_per_step_{};
};

}  // namespace

std::vector<NodeBudget> rehearse_plan(const proto::Job& job, const Graph& graph, const plan::Plan& plan) {
  const auto device = make_cpu_device({.bfloat16 = job.precision() == proto::Precision::BF16});
  std::vector<NodeBudget> budgets;
  std::vector<std::vector<Cue>> cues;
  for (int node = 0; node < plan.nodes_size(); ++node) {
    Understudy understudy(job, plan, *device);
    plan.nodes(node).role() == plan::Node::WORKER ? understudy.play_worker(graph, node) : understudy.play_server(node);
    budgets.push_back(understudy.budget());
    cues.push_back(std::move(understudy).cues());
  }
  rehearse(cues, node_names(plan));
  return budgets;
}

}  // namespace weft
