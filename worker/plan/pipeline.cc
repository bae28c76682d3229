#include "worker/plan/pipeline.h"

#include <bitset>
#include <numeric>

#include "common/job/job_check.h"
#include "common/plan_queries.h"

namespace weft {

// One micro-batch to work on while the next stage does, and one while their tensors travel.
constexpr int kLeadOfAStage = 2;

std::vector<int> pipeline_leads(const Graph& graph, const plan::Plan& plan) {
  const int workers = worker_count(plan);
  std::vector<int> leads(workers);
  if (micro_batches(plan) == 1) return leads;
  std::vector<std::bitset<kMaxNodesOfARole>> reaches(workers);
  for (int worker = 0; worker < workers; ++worker) reaches[worker].set(worker);
  // By layer.
  std::map<int, const plan::Part*> first_parts;
  for (const plan::Part& part : plan.parts()) {
    if (part.has_bridge_source()) reaches[part.worker()].set(part.bridge_source().peer());
    if (!part.has_compute()) continue;
    const LayerDefinition& definition = graph.layers[part.layer()].definition;
    const plan::Part*& first = first_parts.try_emplace(part.layer(), &part).first->second;
    // A loss exchanges statistics only among the parts that have the same samples.
    const auto first_sample = [&](const plan::Part& of) { return plan.values(of.inputs(0)).box().begin(0); };
    if (definition.loss && first_sample(*first) != first_sample(part)) first = &part;
    if (!definition.has_exchanges()) continue;
    reaches[part.worker()].set(first->worker());
    reaches[first->worker()].set(part.worker());
  }
  for (int via = 0; via < workers; ++via) {
    for (auto& reached : reaches) {
      if (reached[via]) reached |= reaches[via];
    }
  }
  // A worker reaches more than any that comes after it.
  std::vector<int> order(workers);
  std::ranges::iota(order, 0);
  std::ranges::sort(order, {}, [&](int worker) { return reaches[worker].count(); });
  for (const int worker : order) {
    for (int later = 0; later < workers; ++later) {
      if (reaches[worker][later] && !reaches[later][worker])
        leads[worker] = std::max(leads[worker], leads[later] + kLeadOfAStage);
    }
  }
  for (int& lead : leads) lead = std::min(lead, static_cast<int>(micro_batches(plan)) - 1);
  return leads;
}

}  // namespace weft
