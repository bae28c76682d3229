#include "worker/plan/memory.h"

#include <map>

namespace weft {

std::vector<MemoryPool> memory_pools(const plan::Survey& survey) {
  std::map<std::string, MemoryPool> shared;
  std::vector<MemoryPool> pools;
  for (int index = 0; index < survey.nodes_size(); ++index) {
    const plan::Survey::Node& node = survey.nodes(index);
    if (node.has_card()) {
      const MemoryPool card{"the " + node.card().name() + " of " + node.name(), node.card().memory()};
      shared.try_emplace(node.card().uuid(), card).first->second.nodes.push_back(index);
      continue;
    }
    const MemoryPool machine{"the host " + node.host_name(), node.machine_memory()};
    shared.try_emplace(node.machine(), machine).first->second.nodes.push_back(index);
    pools.push_back({node.name(), node.memory(), {index}});
  }
  // A node without a limit of its own has its machine's, and is then better named by that.
  for (auto& [key, pool] : shared) pools.insert(pools.begin(), std::move(pool));
  return pools;
}

double memory_load(const plan::Survey& survey, const std::vector<double>& needs) {
  double load = 0;
  for (const MemoryPool& pool : memory_pools(survey)) {
    double needed = 0;
    for (const int node : pool.nodes) needed += needs[node];
    load = std::max(load, needed / static_cast<double>(pool.bytes));
  }
  return load;
}

}  // namespace weft
