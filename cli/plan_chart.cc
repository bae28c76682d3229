#include "cli/plan_chart.h"

#include <set>

#include "cli/plan_sizes.h"
#include "common/plan_queries.h"
#include "worker/plan/division.h"

namespace weft {
namespace {

// Beyond the first, layers that are placed alike share a row. The rest bound the page's size.
constexpr size_t kMostPlainRows = 40;
constexpr size_t kMostRows = 300;
constexpr size_t kMostLinks = 256;

// What is sent just before a layer.
struct Bridges {
  int64_t count = 0, bytes = 0;
  std::set<std::pair<int, int>> links;

  void add(const plan::Plan& plan, const plan::Part& source) {
    ++count;
    bytes += bridge_bytes(plan, source);
    links.emplace(source.worker(), source.bridge_source().peer());
  }

  Json json() const {
    Json drawn = Json::array();
    // An odd stride, so that an even sample of all pairs reaches every worker.
    const size_t stride = links.size() <= kMostLinks ? 1 : (links.size() / kMostLinks + 1) | 1U;
    size_t position = 0;
    for (const auto& link : links) {
      if (position++ % stride == 0) drawn.push_back(link);
    }
    return {{"count", count}, {"size", bytes}, {"links", drawn}};
  }
};

// Adds [worker, from, to] for each part, as fractions of the whole, and returns what is cut.
const char* add_parts(const Division& division, const Shape& input, int64_t samples, Json& parts) {
  const Sharding& sharding = *division.sharding;
  const bool is_whole = division.shares.size() == 1 || (sharding.input == Sharding::kWhole && !sharding.name);
  const bool by_batch = is_whole || sharding.name == proto::Partition::BATCH;
  for (const Share& share : division.shares) {
    const Range range = by_batch ? division.box_of(input, sharding.input, share)[0] : share.range;
    const auto fraction = [whole = by_batch ? samples : division.shares.back().range.end](int64_t place) {
      return std::round(1e4 * static_cast<double>(place) / static_cast<double>(whole)) / 1e4;
    };
    parts.push_back({share.worker, fraction(range.begin), fraction(range.end)});
  }
  if (by_batch) return is_whole && division.samples.size() == samples ? "whole" : "batch";
  return !sharding.name ? "other" : sharding.name == proto::Partition::OUTPUT ? "output" : "input";
}

void join_alike(std::vector<Json>& rows) {
  std::vector<Json> joined;
  for (Json& row : rows) {
    if (joined.empty() || row["bridges"]["count"] != 0 || row["cut"] != joined.back()["cut"] ||
        row["parts"] != joined.back()["parts"]) {
      joined.push_back(std::move(row));
      continue;
    }
    joined.back()["last"] = row["name"];
    for (const char* sum : {"count", "parameters"})
      joined.back()[sum] = joined.back()[sum].get<int64_t>() + row[sum].get<int64_t>();
  }
  rows = std::move(joined);
}

}  // namespace

Json chart_plan(const proto::Job& job, const plan::Plan& plan) {
  const Graph graph = build_graph(job, plan.data());
  std::vector<std::vector<Division>> by_group;
  for (const Group& group : form_groups(plan)) {
    if (!group.samples.empty()) by_group.push_back(choose_divisions(graph, plan.cluster().strategy(), group));
  }
  // A conversion of layout counts as part of its reader.
  std::vector<Bridges> bridges(graph.layers.size());
  for (const plan::Part& part : plan.parts()) {
    size_t layer = part.layer();
    while (graph.layers[layer].config == nullptr) ++layer;
    if (part.has_bridge_source()) bridges[layer].add(plan, part);
  }
  std::vector<Json> rows;
  for (size_t index = 0; index < graph.layers.size(); ++index) {
    const GraphLayer& layer = graph.layers[index];
    if (layer.config == nullptr) continue;
    const Shape& output = layer.definition.output.shape;
    Json parts = Json::array();
    const char* cut = "whole";
    for (const std::vector<Division>& divisions : by_group)
      cut = add_parts(divisions[index], graph.output_of(layer.inputs[0]).shape, plan.micro_batch_size(), parts);
    rows.push_back({{"name", layer.name},
                    {"type", layer.type},
                    {"shape", output.empty() ? "" : to_string(Shape(output.begin() + 1, output.end()))},
                    {"count", 1},
                    {"parameters", parameter_count(layer)},
                    {"cut", cut},
                    {"parts", std::move(parts)},
                    {"bridges", bridges[index].json()}});
  }
  if (rows.size() > kMostPlainRows) join_alike(rows);
  int64_t left_out = 0;
  for (; rows.size() > kMostRows; rows.pop_back()) left_out += rows.back()["count"].get<int64_t>();
  return {{"parameters", parameter_count(graph)}, {"layers", rows}, {"layers_left_out", left_out}};
}

}  // namespace weft
