#include "worker/plan/division.h"

#include <cmath>
#include <numeric>

namespace weft {
namespace {

std::vector<int> workers_of(const Division& division) {
  std::vector<int> workers(division.shares.size());
  std::ranges::transform(division.shares, workers.begin(), &Share::worker);
  return workers;
}

Division choose(const Graph& graph, const GraphLayer& layer, const std::vector<Division>& earlier,
                const proto::Cluster& cluster) {
  const std::vector<Sharding>& shardings = layer.definition.shardings;
  const Sharding* sharding = requested_sharding(layer);
  std::vector<int> workers(cluster.workers());
  std::iota(workers.begin(), workers.end(), 0);

  const auto producer = std::ranges::find_if(layer.inputs, [](int input) { return input >= 0; });
  if (layer.workers_from != nullptr) {
    workers.assign(layer.workers_from->workers().begin(), layer.workers_from->workers().end());
  } else if (sharding == nullptr && layer.definition.parameters.empty() && producer != layer.inputs.end()) {
    const Division& source = earlier[*producer];
    const auto same_cut = std::ranges::find(shardings, source.sharding->output, &Sharding::input);
    if (same_cut != shardings.end()) return {&*same_cut, source.shares};
    workers = workers_of(source);
  }

  if (sharding == nullptr) sharding = &shardings.front();
  const int64_t length = sharding->input >= 0 ? graph.output_of(layer.inputs.front()).shape[sharding->input]
                                              : layer.definition.output.shape[sharding->output];
  return {sharding, divide(length, workers, cluster)};
}

}  // namespace

std::vector<Share> divide(int64_t length, const std::vector<int>& workers, const proto::Cluster& cluster) {
  // Workers that were named although their shares are all zero divide equally.
  const bool equally =
      cluster.shares().empty() || std::ranges::all_of(workers, [&](int worker) { return cluster.shares(worker) == 0; });
  std::vector<double> running;
  double total = 0;
  for (const int worker : workers) running.push_back(total += equally ? 1 : cluster.shares(worker));

  std::vector<Share> shares;
  int64_t begin = 0;
  for (size_t i = 0; i < workers.size(); ++i) {
    const int64_t end = std::llround(running[i] / total * static_cast<double>(length));
    if (end > begin) shares.push_back({workers[i], {begin, end}});
    begin = end;
  }
  return shares;
}

std::vector<Division> choose_divisions(const Graph& graph, const proto::Cluster& cluster) {
  std::vector<Division> divisions;
  divisions.reserve(graph.layers.size());
  for (const GraphLayer& layer : graph.layers) divisions.push_back(choose(graph, layer, divisions, cluster));
  return divisions;
}

Box box_of(const Shape& shape, int dim, const Share& share) {
  Box box = whole_box(shape);
  if (dim >= 0) box[dim] = share.range;
  return box;
}

}  // namespace weft
