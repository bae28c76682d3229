#include "cli/planned_job.h"

#include <absl/strings/escaping.h>

#include "common/device/cpu/cpu_device.h"
#include "common/host.h"
#include "common/job/job_check.h"
#include "common/program/rehearsal.h"
#include "server/parameter_server.h"
#include "worker/plan/planner.h"
#include "worker/runtime/scripts.h"

namespace weft {
namespace {

JobFile read_with_overrides(const JobOptions& options) {
  JobFile file = JobFile::read(options.job);
  for (const std::string& text : options.settings) file.set(text, "--set");
  if (options.workers) file.set(fmt::format("cluster {{ workers: {} }}", *options.workers), "--workers");
  if (options.servers) file.set(fmt::format("cluster {{ servers: {} }}", *options.servers), "--servers");
  if (options.init) {
    const std::string path = absl::CEscape(std::filesystem::absolute(*options.init).string());
    file.set(fmt::format(R"(init {{ file: "{}" }})", path), "--init");
  }
  return file;
}

// A step that follows a test step finds its weights already there.
void append_transfers(Script& run, const Script& step, bool weights_are_fresh) {
  std::ranges::copy_if(step, std::back_inserter(run), [&](const Instruction& instruction) {
    const auto* transfer = std::get_if<Transfer>(&instruction);
    return transfer != nullptr && !(weights_are_fresh && transfer->kind == Transfer::Kind::kRefresh);
  });
}

// Writes every node's scripts, as the node itself will, to prove that they fit together and to measure them.
std::vector<NodeBudget> rehearse_plan(const Graph& graph, const plan::Plan& plan) {
  const auto device = make_cpu_device(1);
  std::vector<NodeBudget> budgets;
  std::vector<Script> runs;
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
    Script& run = runs.emplace_back(shard.publish_script());
    TrafficBytes bytes_per_step{};
    bool weights_are_fresh = false;
    for (const auto& [mode, samples] : kinds) {
      if (server && mode == Mode::kTest) continue;
      Script script = worker ? worker->write(mode, samples) : server_script(plan, shard);
      if (std::pair(mode, samples) == kinds.front()) bytes_per_step = bytes_sent_by(script);
      append_transfers(run, script, weights_are_fresh);
      weights_are_fresh = mode == Mode::kTest;
      lay_out(std::move(script), *device, arena);
    }
    budgets.push_back({arena.lasting_bytes(), arena.temporary_bytes(), bytes_per_step});
  }
  rehearse(runs, node_names(plan));
  return budgets;
}

}  // namespace

PlannedJob::PlannedJob(const JobOptions& options)
    : file(read_with_overrides(options)), data(options.data.value_or(options.job.parent_path())) {
  file.locating_errors([&] {
    const proto::Job& job = file.job();
    check_job(job);
    const std::shared_ptr<const JobData> samples = data.open(job);
    graph = build_graph(job, samples->shape());
    for (const GraphLayer& layer : graph.layers) {
      if (const auto& loss = layer.definition.loss) {
        samples->check_labels(loss->classes, fmt::format(R"(the input of "{}")", layer.name));
      }
    }
    const int threads = options.threads.value_or(std::max(1, usable_cores() / job.cluster().workers()));
    plan = make_plan(job, graph, samples->shape(), threads);
    if (job.has_init()) initial_weights.emplace(job.init(), data.root(), plan);
  });
  budgets = rehearse_plan(graph, plan);
}

}  // namespace weft
