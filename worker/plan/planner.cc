#include "worker/plan/planner.h"

#include "common/params/updater.h"
#include "worker/plan/ownership.h"
#include "worker/plan/wiring.h"

namespace weft {
namespace {

constexpr uint32_t kPlanFormatVersion = 1;

void add_nodes(plan::Plan& plan, plan::Node::Role role, int count) {
  for (int rank = 0; rank < count; ++rank) {
    plan::Node& node = *plan.add_nodes();
    node.set_role(role);
    node.set_rank(rank);
  }
}

void add_parameters(const Graph& graph, plan::Plan& plan) {
  plan.mutable_parameters()->Assign(graph.parameters.begin(), graph.parameters.end());
  for (plan::Parameter& parameter : *plan.mutable_parameters()) {
    plan::Treatment& treatment = *parameter.mutable_treatment();
    // A small table is cheaper whole.
    if (treatment.kind() != plan::Treatment::LEARNED || !ignores_zero_gradients(plan.updater(), treatment) ||
        treatment.rows_per_sample() * plan.batch_size() >= parameter.shape(0)) {
      treatment.clear_rows_per_sample();
    }
    if (is_in_model(parameter)) continue;
    // A worker has the same rows of each micro-batch.
    parameter.set_shape(0, micro_batches(plan) * plan.micro_batch_size());
    for (const int64_t size : {micro_batches(plan), plan.micro_batch_size(), parameter.shape(1)})
      parameter.add_piece_shape(size);
  }
}

}  // namespace

plan::Plan make_plan(const proto::Job& job, const Graph& graph, const plan::DataShape& data) {
  plan::Plan plan;
  plan.set_format_version(kPlanFormatVersion);
  plan.set_seed(job.seed());
  plan.set_batch_size(graph.batch_size);
  plan.set_micro_batch_size(micro_batch_size(graph, job.cluster()));
  plan.set_steps(job.has_steps() ? job.steps() : job.epochs() * ceil_div(data.train_samples(), plan.batch_size()));
  *plan.mutable_updater() = job.updater();
  *plan.mutable_data() = data;
  add_nodes(plan, plan::Node::WORKER, job.cluster().workers());
  add_nodes(plan, plan::Node::SERVER, job.cluster().servers());

  add_parameters(graph, plan);
  wire_parts(graph, choose_divisions(graph, job.cluster()), job.cluster(), plan);
  assign_owners(graph, plan);
  return plan;
}

}  // namespace weft
