#include "worker/plan/planner.h"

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

}  // namespace

plan::Plan make_plan(const proto::Job& job, const Graph& graph, const plan::DataShape& data) {
  plan::Plan plan;
  plan.set_format_version(kPlanFormatVersion);
  plan.set_seed(job.seed());
  plan.set_batch_size(graph.inputs.shape[0]);
  plan.set_steps(job.has_steps() ? job.steps() : job.epochs() * ceil_div(data.train_samples(), plan.batch_size()));
  *plan.mutable_updater() = job.updater();
  *plan.mutable_data() = data;
  plan.set_sends_initial_weights(job.has_init());
  add_nodes(plan, plan::Node::WORKER, job.cluster().workers());
  add_nodes(plan, plan::Node::SERVER, job.cluster().servers());

  wire_parts(graph, choose_divisions(graph, job.cluster()), job.cluster(), plan);
  assign_owners(plan);
  return plan;
}

}  // namespace weft
