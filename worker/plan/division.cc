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
                const proto::Cluster& cluster, int64_t samples) {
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
    if (same_cut != shardings.end()) {
      Division same{&*same_cut, source.shares};
      const Shape& shape = graph.layers[*producer].definition.output.shape;
      for (Share& share : same.shares) {
        if (same_cut->input > 0) share.range = source.box_of(shape, same_cut->input, share)[same_cut->input];
      }
      return same;
    }
    workers = workers_of(source);
  }

  if (sharding == nullptr) sharding = &shardings.front();
  int64_t length = sharding->input == 0 ? samples : sharding->length;
  if (length == 0) {
    length = sharding->input >= 0 ? graph.output_of(layer.inputs.front()).shape[sharding->input]
                                  : layer.definition.output.shape[sharding->output];
  }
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
  const int64_t samples = micro_batch_size(graph, cluster);
  for (const GraphLayer& layer : graph.layers) divisions.push_back(choose(graph, layer, divisions, cluster, samples));
  return divisions;
}

int64_t micro_batch_size(const Graph& graph, const proto::Cluster& cluster) {
  const int64_t samples = ceil_div(graph.batch_size, std::max(cluster.micro_batches(), 1));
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

Box Division::box_of(const Shape& shape, int dim, const Share& share) const {
  Box box = whole_box(shape);
  if (dim < 0) return box;
  const int64_t unit = shape[dim] / shares.back().range.end;
  box[dim] = {share.range.begin * unit, share.range.end * unit};
  return box;
}

}  // namespace weft
