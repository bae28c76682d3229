#include "worker/plan/pipeline.h"

#include <bitset>
#include <numeric>

#include "common/job/job_check.h"
#include "common/plan_queries.h"

namespace weft {

std::vector<int> pipeline_leads(const Graph& graph, const plan::Plan& plan) {
  const int workers = worker_count(plan);
  std::vector<int> leads(workers);
  if (micro_batches(plan) == 1) return leads;
  std::vector<std::bitset<kMaxNodesOfARole>> reaches(workers);
  for (int worker = 0; worker < workers; ++worker) reaches[worker].set(worker);
  const plan::Part* previous = nullptr;
  for (const plan::Part& part : plan.parts()) {
    if (part.has_bridge_source()) reaches[part.worker()].set(part.bridge_source().peer());
    if (!part.has_compute()) continue;
    // The parts of such a layer may exchange statistics.
    if (previous != nullptr && previous->layer() == part.layer() &&
        graph.layers[part.layer()].definition.samples_together > 0) {
      reaches[part.worker()].set(previous->worker());
      reaches[previous->worker()].set(part.worker());
    }
    previous = &part;
  }
  for (int via = 0; via < workers; ++via) {
    for (auto& reached : reaches) {
      if (reached[via]) reached |= reaches[via];
    }
  }
  // A worker reaches more than any that comes after it.
  std::vector<int> order(workers);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](int worker) { return reaches[worker].count(); });
  for (const int worker : order) {
    for (int later = 0; later < workers; ++later) {
      if (reaches[worker][later] && !reaches[later][worker]) leads[worker] = std::max(leads[worker], leads[later] + 1);
    }
  }
  return leads;
}

}  // namespace weft
