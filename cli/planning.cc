#include "cli/planning.h"

#include "cli/evaluation_check.h"
#include "cli/hardware.h"
#include "common/params/collectives.h"
#include "common/plan_queries.h"
#include "common/text.h"
#include "worker/plan/forecast.h"
#include "worker/plan/memory.h"
#include "worker/plan/planner.h"
#include "worker/plan/search.h"

namespace weft {
namespace {

// The rest is for the program, its data, its kernels' scratch memory and messages under way.
constexpr double kUsualMemoryLoad = 0.8;
constexpr int kMostSearches = 4;

plan::Plan checked_plan(const proto::Job& job, const Graph& graph, const plan::DataShape& data,
                        const proto::Strategy& strategy) {
  plan::Plan plan = make_plan(job, graph, data, strategy);
  // The two travel in one message, with every node's address.
  constexpr size_t kRoomForAddresses = 1'000'000;
  if (const size_t bytes = job.ByteSizeLong() + plan.ByteSizeLong(); bytes > kMaxFrameBytes - kRoomForAddresses) {
    throw InputError("the job and its plan take {}, but a message may have at most {}; use fewer layers or workers",
                     format_bytes(bytes), format_bytes(kMaxFrameBytes));
  }
  return plan;
}

std::optional<std::string> shortfall_of(const std::vector<NodeBudget>& budgets, const plan::Survey& nodes) {
  for (const MemoryPool& pool : memory_pools(nodes)) {
    size_t lasting = 0;
    size_t temporary = 0;
    for (const int node : pool.nodes) {
      lasting += budgets.at(node).lasting_bytes;
      temporary += budgets.at(node).temporary_bytes;
    }
    if (lasting + temporary <= pool.bytes) continue;
    const bool is_card = nodes.nodes(pool.nodes.front()).has_card();
    const char* for_weights = is_card ? "use a smaller net, more GPUs, or a server on the CPU for the updater's state"
                                      : "use a smaller net, or more hosts";
    return fmt::format(
        "the job needs {} for weights and their state and {} for activations, but {} has {}{}; {}",
        format_bytes(lasting), format_bytes(temporary), pool.name, format_bytes(pool.bytes), is_card ? " free" : "",
        lasting > temporary ? for_weights : "use a smaller batch_size, more micro_batches, or cache: NONE");
  }
  return std::nullopt;
}

Proposal try_out(const PlanRequest& request, const Graph& graph, const proto::Strategy& strategy) {
  Proposal proposal{checked_plan(request.job, graph, request.data, strategy)};
  for (int index = 0; index < request.nodes.nodes_size(); ++index) {
    const plan::Survey::Node& node = request.nodes.nodes(index);
    if (node.has_card()) *proposal.plan.mutable_nodes(index)->mutable_card() = node.card();
  }
  choose_collectives(proposal.plan);
  proposal.budgets = rehearse_plan(request.job, graph, proposal.plan);
  proposal.shortfall = shortfall_of(proposal.budgets, request.nodes);
  return proposal;
}

double load_of(const Proposal& proposal, const plan::Survey& survey) {
  std::vector<double> needs;
  for (const NodeBudget& budget : proposal.budgets)
    needs.push_back(static_cast<double>(budget.lasting_bytes + budget.temporary_bytes));
  return memory_load(survey, needs);
}

// The forecast of memory is rough and a rehearsal exact, so the one is corrected by the other.
Proposal search(const PlanRequest& request, const Graph& graph, const plan::Survey& survey, bool may_spare_servers) {
  SearchSettings settings{may_spare_servers, kUsualMemoryLoad};
  for (int searches = 1;; ++searches) {
    Proposal proposal = try_out(request, graph, search_strategy(request.job, graph, request.data, survey, settings));
    add_forecasts(request.job, graph, survey, proposal.plan);
    const double load = load_of(proposal, survey);
    const double forecast = proposal.plan.forecast().memory_load();
    if (load <= kUsualMemoryLoad || forecast > settings.memory_load || searches == kMostSearches) return proposal;
    settings.memory_load = forecast * kUsualMemoryLoad / load;
  }
}

}  // namespace

CheckedNet::CheckedNet(const proto::Job& job, plan::DataShape shape)
    : data(std::move(shape)),
      graph(build_graph(job, data)),
      plan(checked_plan(job, graph, data,
                        job.cluster().has_strategy() ? job.cluster().strategy() : plain_strategy(job.cluster()))) {
  check_metric(job, graph, data);
}

Proposal propose(const PlanRequest& request) {
  const proto::Cluster& cluster = request.job.cluster();
  const Graph graph = build_graph(request.job, request.data);
  check_metric(request.job, graph, request.data);
  if (cluster.has_strategy()) return try_out(request, graph, cluster.strategy());
  if (request.earlier) {
    if (Proposal kept = try_out(request, graph, *request.earlier); !kept.shortfall) return kept;
  }
  const bool may_spare_servers =
      cluster.auto_partition() && request.may_spare_servers && cluster.servers() > 0 && !cluster.has_asynchronous();
  if (cluster.auto_partition() && cluster.workers() > 1 && request.measure)
    return search(request, graph, request.measure(), may_spare_servers);

  proto::Strategy strategy = plain_strategy(cluster);
  strategy.set_spares_servers(may_spare_servers);
  Proposal plain = try_out(request, graph, strategy);
  if (!plain.shortfall || !cluster.auto_partition()) return plain;
  plan::Survey assumed = survey_of(usual_hardware(cluster), graph, request.job.updater());
  for (int node = 0; node < assumed.nodes_size(); ++node)
    assumed.mutable_nodes(node)->MergeFrom(request.nodes.nodes(node));
  Proposal smaller = search(request, graph, assumed, may_spare_servers);
  smaller.plan.clear_forecast();
  smaller.plan.clear_plain_forecast();
  return smaller.shortfall ? plain : smaller;
}

void add_forecasts(const proto::Job& job, const Graph& graph, const plan::Survey& survey, plan::Plan& plan) {
  Forecaster forecaster(job, graph, plan.data(), survey);
  *plan.mutable_forecast() = forecaster.forecast(plan.cluster().strategy());
  Graph unplaced = graph;
  for (GraphLayer& layer : unplaced.layers) layer.partition_from = layer.workers_from = nullptr;
  *plan.mutable_plain_forecast() =
      Forecaster(job, unplaced, plan.data(), survey).forecast(plain_strategy(job.cluster()));
}

plan::Plan plan_for_team(const PlanRequest& request) {
  Proposal proposal = propose(request);
  if (proposal.shortfall) throw InputError("{}", *proposal.shortfall);
  return std::move(proposal.plan);
}

}  // namespace weft
