#include "worker/plan/planner.h"

#include "common/params/updater.h"
#include "common/plan_queries.h"
#include "worker/plan/ownership.h"
#include "worker/plan/wiring.h"

namespace weft {
namespace {

int64_t micro_batch_size(const Graph& graph, const proto::Cluster& cluster, int count) {
  const int64_t samples = ceil_div(graph.batch_size, count);
  for (const GraphLayer& layer : graph.layers) {
    const int64_t together = layer.definition.samples_together;
    if (samples == graph.batch_size || together == 0 || samples % together == 0) continue;
    throw FieldError(
        cluster, "micro_batches",
        R"(micro-batches of {} would change the statistics that "{}" takes over {} samples; give it a group_size that divides {})",
        samples, layer.name, together, samples);
  }
  return samples;
}

void check_consistency(const Graph& graph, const proto::Cluster& cluster) {
  if (!is_synchronous(cluster) && graph.carries_state()) {
    throw FieldError(
        cluster, cluster.has_asynchronous() ? "asynchronous" : "local_steps",
        "groups that take batches in turn cannot carry state from one batch to the next; remove carry_state");
  }
  if (!cluster.has_asynchronous()) return;
  if (cluster.servers() == 0)
    throw FieldError(cluster, "asynchronous", "asynchronous groups need a server; set servers: 1");
  for (const plan::Parameter& parameter : graph.parameters) {
    if (!takes_shares(parameter.treatment()) || !parameter.treatment().on_workers()) continue;
    throw FieldError(cluster, "asynchronous", "asynchronous groups need the servers to own {}; remove owner: WORKER",
                     parameter.name());
  }
}

void check_choices(const Graph& graph, const proto::Strategy& strategy) {
  std::map<std::string_view, const GraphLayer*> layers;
  for (const GraphLayer& layer : graph.layers) layers[layer.name] = &layer;
  for (const proto::Strategy::Choice& choice : strategy.choices()) {
    const auto found = layers.find(choice.layer());
    if (found != layers.end() &&
        (!choice.has_partition() || find_sharding(*found->second, choice.partition()) != nullptr))
      continue;
    throw InputError("the plan is for another net: this one has no layer {:?} that can be placed as it says",
                     choice.layer());
  }
}

void add_nodes(plan::Plan& plan, plan::Node::Role role, int count) {
  const auto& threads = plan.cluster().strategy().threads();
  for (int rank = 0; rank < count; ++rank) {
    plan::Node& node = *plan.add_nodes();
    node.set_role(role);
    node.set_rank(rank);
    if (!threads.empty()) node.set_threads(threads[plan.nodes_size() - 1]);
  }
}

void add_parameters(const Graph& graph, plan::Plan& plan) {
  plan.mutable_parameters()->Assign(graph.parameters.begin(), graph.parameters.end());
  for (plan::Parameter& parameter : *plan.mutable_parameters()) {
    plan::Treatment& treatment = *parameter.mutable_treatment();
    // A small table is cheaper whole, and an asynchronous group needs the rows that others have touched meanwhile.
    if (treatment.kind() != plan::Treatment::LEARNED || !ignores_zero_gradients(plan.updater(), treatment) ||
        treatment.rows_per_sample() * plan.batch_size() >= parameter.shape(0) || !is_synchronous(plan.cluster())) {
      treatment.clear_rows_per_sample();
    }
    if (!is_carried(parameter)) continue;
    // A worker has the same rows of each micro-batch.
    parameter.set_shape(0, micro_batches(plan) * plan.micro_batch_size());
    for (const int64_t size : {micro_batches(plan), plan.micro_batch_size(), parameter.shape(1)})
      parameter.add_piece_shape(size);
  }
}

void add_replicas(plan::Plan& plan) {
  const int originals = plan.parameters_size();
  for (int index = 0; index < originals; ++index) {
    plan::Parameter& original = *plan.mutable_parameters(index);
    if (!takes_shares(original.treatment())) continue;
    for (int group = 0; group < turn_count(plan.cluster()); ++group) {
      plan::Parameter& replica = *plan.add_parameters() = original;
      replica.set_name(replica_name(original, group));
      replica.set_original(index);
      replica.clear_init();
      replica.mutable_treatment()->set_group(group);
      replica.mutable_treatment()->set_on_workers(true);
    }
    original.mutable_treatment()->set_reconciled(true);
  }
}

void add_original_pieces(plan::Plan& plan) {
  std::map<std::string, int> known;
  const int used = plan.pieces_size();
  for (int index = 0; index < used; ++index) {
    const plan::Parameter& parameter = plan.parameters(plan.pieces(index).parameter());
    if (!parameter.has_original()) continue;
    plan::Piece original = plan.pieces(index);
    original.set_parameter(parameter.original());
    const auto [entry, is_new] = known.try_emplace(original.SerializeAsString(), plan.pieces_size());
    if (is_new) *plan.add_pieces() = original;
    plan.mutable_pieces(index)->set_original(entry->second);
  }
}

}  // namespace

proto::Strategy plain_strategy(const proto::Cluster& cluster) {
  proto::Strategy strategy;
  const int size = group_size(cluster);
  strategy.set_groups(group_count(cluster));
  strategy.set_micro_batches(std::max(cluster.micro_batches(), 1));
  strategy.mutable_shares()->resize(size, 0);
  strategy.mutable_group_shares()->resize(strategy.groups(), 0);
  for (int worker = 0; worker < strategy.groups() * size; ++worker) {
    strategy.add_workers(worker);
    // Every group cuts its weights alike.
    const double share = cluster.shares().empty() ? 1 : cluster.shares(worker);
    strategy.mutable_shares()->at(worker % size) += share;
    strategy.mutable_group_shares()->at(worker / size) += share;
  }
  return strategy;
}

plan::Plan outline_plan(const proto::Job& job, const Graph& graph, const plan::DataShape& data,
                        const proto::Strategy& strategy) {
  plan::Plan plan;
  plan.set_format_version(kPlanFormatVersion);
  plan.set_seed(job.seed());
  plan.set_batch_size(graph.batch_size);
  plan.set_micro_batch_size(micro_batch_size(graph, job.cluster(), strategy.micro_batches()));
  plan.set_steps(job.has_steps() ? job.steps() : job.epochs() * ceil_div(data.train_samples(), plan.batch_size()));
  *plan.mutable_updater() = job.updater();
  *plan.mutable_data() = data;
  *plan.mutable_cluster() = job.cluster();
  *plan.mutable_cluster()->mutable_strategy() = strategy;
  add_nodes(plan, plan::Node::WORKER, job.cluster().workers());
  add_nodes(plan, plan::Node::SERVER, job.cluster().servers());
  add_parameters(graph, plan);
  return plan;
}

plan::Plan make_plan(const proto::Job& job, const Graph& graph, const plan::DataShape& data,
                     const proto::Strategy& strategy) {
  check_consistency(graph, job.cluster());
  check_choices(graph, strategy);
  plan::Plan plan = outline_plan(job, graph, data, strategy);
  if (job.cluster().has_local_steps()) add_replicas(plan);
  wire_parts(graph, form_groups(plan), plan);
  add_original_pieces(plan);
  assign_owners(graph, plan);
  return plan;
}

}  // namespace weft
