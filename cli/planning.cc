#include "cli/planning.h"

#include "common/device/cpu/cpu_device.h"
#include "common/program/rehearsal.h"
#include "common/text.h"
#include "server/parameter_server.h"
#include "worker/plan/planner.h"
#include "worker/runtime/scripts.h"

namespace weft {
namespace {

// A step that follows a test step finds its weights already there.
void append_transfers(std::vector<Cue>& run, const Script& step, bool weights_are_fresh) {
  for (const Instruction& instruction : step) {
    const auto* transfer = std::get_if<Transfer>(&instruction);
    if (transfer == nullptr || (weights_are_fresh && transfer->kind == Transfer::Kind::kRefresh)) continue;
    run.push_back({transfer->kind, transfer->edge, transfer->tensor.bytes()});
  }
}

// Writes every node's scripts, as the node itself will, to prove that they fit together and to measure them.
std::vector<NodeBudget> rehearse_plan(const Graph& graph, const plan::Plan& plan, Cache cache) {
  const auto device = make_cpu_device({});
  std::vector<NodeBudget> budgets;
  std::vector<std::vector<Cue>> runs;
  for (int node = 0; node < plan.nodes_size(); ++node) {
    Arena arena;
    std::optional<WorkerScripts> worker;
    std::optional<Shard> server;
    const Shard& shard = plan.nodes(node).role() == plan::Node::WORKER
                             ? worker.emplace(graph, plan, node, arena).shard()
                             : server.emplace(plan, node, arena);
    // A full step twice over, since the second starts with transfers under way, and then each other kind.
    auto kinds = step_kinds(plan);
    kinds.insert(kinds.begin(), kinds.front());
    std::vector<Cue>& run = runs.emplace_back();
    append_transfers(run, worker ? worker->start_script() : shard.publish_script(), false);
    TrafficBytes bytes_per_step{};
    bool weights_are_fresh = false;
    for (const auto& [mode, samples] : kinds) {
      if (server && mode == Mode::kTest) continue;
      Script script = worker ? worker->write(mode, samples) : server_script(plan, shard);
      if (std::pair(mode, samples) == kinds.front()) bytes_per_step = bytes_sent_by(script);
      append_transfers(run, script, weights_are_fresh);
      weights_are_fresh = mode == Mode::kTest;
      lay_out(std::move(script), *device, arena, cache);
    }
    budgets.push_back({arena.lasting_bytes(), arena.temporary_bytes(), bytes_per_step});
  }
  rehearse(runs, node_names(plan));
  return budgets;
}

void check_fit(const NodeBudget& needs, uint64_t memory, const std::string& where) {
  if (needs.lasting_bytes + needs.temporary_bytes <= memory) return;
  throw InputError("the job needs {} for weights and their state and {} for activations, but {} has {}; {}",
                   format_bytes(needs.lasting_bytes), format_bytes(needs.temporary_bytes), where, format_bytes(memory),
                   needs.lasting_bytes > needs.temporary_bytes
                       ? "use a smaller net, or partition it over more hosts"
                       : "use a smaller batch_size, more micro_batches, or cache: NONE");
}

}  // namespace

Planning::Planning(const proto::Job& job, const plan::DataShape& shape)
    : data(shape), graph(build_graph(job, data)), plan(make_plan(job, graph, data)) {
  // The two travel in one message, with every node's address.
  constexpr size_t kRoomForAddresses = 1'000'000;
  if (const size_t bytes = job.ByteSizeLong() + plan.ByteSizeLong(); bytes > kMaxFrameBytes - kRoomForAddresses) {
    throw InputError("the job and its plan take {}, but a message may have at most {}; use fewer layers or workers",
                     format_bytes(bytes), format_bytes(kMaxFrameBytes));
  }
  budgets = rehearse_plan(graph, plan, cache_of(job));
}

plan::Plan plan_for_team(const proto::Job& job, const plan::DataShape& data, const Team& team) {
  const Planning planning(job, data);
  planning.check_memory(team);
  return planning.plan;
}

void Planning::check_memory(const Team& team) const {
  std::map<std::string, NodeBudget> by_machine;
  for (size_t node = 0; node < budgets.size(); ++node) {
    const wire::Member& member = team.members.at(node);
    NodeBudget& shared = by_machine[member.machine()];
    shared.lasting_bytes += budgets[node].lasting_bytes;
    shared.temporary_bytes += budgets[node].temporary_bytes;
    check_fit(shared, member.machine_memory(), "the host " + member.host_name());
    check_fit(budgets[node], member.memory(), describe_member(member));
  }
}

}  // namespace weft
