#include "worker/plan/sketches.h"

#include <cmath>
#include <numeric>

namespace weft {
namespace {

bool is_heavy(const Graph& graph, const GraphLayer& layer) {
  if (layer.parameters.empty()) return false;
  const int64_t tensors =
      element_count(graph.output_of(layer.inputs.front()).shape) + element_count(layer.definition.output.shape);
  return 2 * element_count(layer.definition.parameters.front().shape) > tensors;
}

// By position: the numbers of a sample that are made before that layer and read in it or later.
std::vector<double> numbers_crossing(const Graph& graph) {
  std::vector<size_t> last_reader(graph.layers.size());
  for (size_t position = 0; position < graph.layers.size(); ++position) {
    last_reader[position] = position;
    for (const int input : graph.layers[position].inputs) {
      if (input >= 0) last_reader[input] = position;
    }
  }
  std::vector<double> crossing(graph.layers.size() + 1);
  for (size_t position = 0; position < graph.layers.size(); ++position) {
    const auto numbers = static_cast<double>(graph.layers[position].definition.output.sample_size());
    crossing[position + 1] += numbers;
    crossing[last_reader[position] + 1] -= numbers;
  }
  std::partial_sum(crossing.begin(), crossing.end(), crossing.begin());
  return crossing;
}

}  // namespace

Sketch sketch_tensor_parallel(const Graph& graph, proto::Partition::Kind first, bool heavy_only) {
  std::vector<int> users(graph.parameters.size());
  for (const GraphLayer& layer : graph.layers) {
    for (const int parameter : layer.parameters) ++users[parameter];
  }
  Sketch sketch(graph.layers.size());
  std::vector<bool> is_cut(sketch.size());
  bool begun = false;
  for (size_t position = 0; position < sketch.size(); ++position) {
    const GraphLayer& layer = graph.layers[position];
    const int producer = std::ranges::max(layer.inputs);
    const bool input_is_cut = producer >= 0 && is_cut[producer];
    if (layer.parameters.empty()) {
      is_cut[position] = input_is_cut && find_sharding(layer, proto::Partition::INPUT) != nullptr;
      continue;
    }
    const bool is_worth_it =
        layer.definition.products > 0 || layer.definition.reads_ids ? !heavy_only || is_heavy(graph, layer) : false;
    if (users[layer.parameters.front()] > 1 || !(input_is_cut || is_worth_it)) continue;
    const auto wanted = input_is_cut ? proto::Partition::INPUT : begun ? proto::Partition::OUTPUT : first;
    const Sharding* sharding = find_sharding(layer, wanted);
    if (sharding == nullptr) sharding = find_sharding(layer, proto::Partition::OUTPUT);
    if (sharding == nullptr) continue;
    sketch[position].partition = sharding->name;
    is_cut[position] = sharding->output > 0;
    begun = true;
  }
  return sketch;
}

Sketch sketch_lone_tail(const Graph& graph) {
  Sketch sketch(graph.layers.size());
  const auto first =
      std::ranges::find_if(graph.layers, [&](const GraphLayer& layer) { return is_heavy(graph, layer); });
  std::fill(sketch.begin() + (first - graph.layers.begin()), sketch.end(), Placing{.position = 0});
  return sketch;
}

Sketch sketch_pipeline(const Graph& graph, const std::vector<double>& costs, const std::vector<double>& shares,
                       double cost_of_a_number) {
  const std::vector<double> crossing = numbers_crossing(graph);
  Sketch sketch(costs.size());
  double cost_left = std::reduce(costs.begin(), costs.end());
  double shares_left = std::reduce(shares.begin(), shares.end());
  size_t begin = 0;
  for (size_t stage = 0; stage < shares.size() && begin < costs.size(); ++stage) {
    const double due = cost_left * shares[stage] / std::max(shares_left, 1e-30);
    size_t end = costs.size();
    double least = INFINITY;
    double cost = 0;
    for (size_t cut = begin + 1; cut < costs.size() && stage + 1 < shares.size(); ++cut) {
      cost += costs[cut - 1];
      const double loss = std::abs(cost - due) + cost_of_a_number * crossing[cut];
      if (loss < least) std::tie(least, end) = std::pair(loss, cut);
    }
    for (; begin < end; ++begin) {
      sketch[begin].position = static_cast<int>(stage);
      cost_left -= costs[begin];
    }
    shares_left -= shares[stage];
  }
  return sketch;
}

}  // namespace weft
