#include "cli/plan_command.h"

#include <fmt/ranges.h>
#include <google/protobuf/json/json.h>

#include "cli/json_output.h"
#include "cli/table.h"
#include "common/plan_queries.h"
#include "common/text.h"
#include "worker/plan/division.h"

namespace weft {
namespace {

std::string describe_division(const Division& division) {
  if (division.shares.size() == 1) return fmt::format("worker {}", division.shares.front().worker);
  std::vector<int> workers;
  std::vector<int64_t> sizes;
  for (const Share& share : division.shares) {
    workers.push_back(share.worker);
    sizes.push_back(share.range.size());
  }
  const Sharding& sharding = *division.sharding;
  return fmt::format(
      "{} {} on workers {}",
      sharding.name ? proto::Partition::Kind_Name(*sharding.name) : fmt::format("dimension {}", sharding.input),
      fmt::join(sizes, "+"), fmt::join(workers, ", "));
}

// The connection layers that prepare a layer's inputs, or hand out its output.
struct Connections {
  std::map<std::string, int> counts;
  uint64_t bytes = 0;

  void add(const plan::Plan& plan, const plan::Part& part) {
    if (part.has_slice()) ++counts["Slice"];
    if (part.has_concat()) ++counts["Concat"];
    if (part.has_split()) ++counts["Split"];
    if (part.has_add()) ++counts["add"];
    if (!part.has_bridge_source()) return;
    ++counts["Bridge"];
    const plan::Value& value = plan.values(part.inputs(0));
    bytes += element_count(shape_of(to_box(value.box()))) * sizeof(float) * (value.has_gradient() ? 2 : 1);
  }

  void describe(Table& table) const {
    if (counts.empty()) return;
    std::vector<std::string> kinds;
    for (const auto& [kind, count] : counts) kinds.push_back(fmt::format("{} x{}", kind, count));
    table.push_back({fmt::format("  + {}{}", fmt::join(kinds, ", "),
                                 bytes > 0 ? fmt::format(": {} a step", format_bytes(bytes)) : "")});
  }
};

// Without statistics and state, as PyTorch counts.
int64_t parameter_count(const GraphLayer& layer, std::set<int>& counted) {
  int64_t count = 0;
  for (size_t i = 0; i < layer.parameters.size(); ++i) {
    const ParameterSpec& spec = layer.definition.parameters[i];
    const bool is_weight = spec.role == ParameterSpec::Role::kWeight || spec.role == ParameterSpec::Role::kBias;
    if (is_weight && counted.insert(layer.parameters[i]).second) count += element_count(spec.shape);
  }
  return count;
}

int64_t parameter_count(const GraphLayer& layer) {
  std::set<int> counted;
  return parameter_count(layer, counted);
}

Table layer_table(const PlannedJob& job) {
  const std::vector<GraphLayer>& layers = job.planning.graph.layers;
  std::vector<Connections> before(layers.size());
  std::vector<Connections> after(layers.size());
  for (const plan::Part& part : job.planning.plan.parts())
    (part.has_exchange() ? before : after)[part.layer()].add(job.planning.plan, part);

  const std::vector<Division> divisions = choose_divisions(job.planning.graph, job.file.job().cluster());
  Table table{{"Layer", "Type", "Output", "Parameters", "Placement"}};
  for (size_t i = 0; i < layers.size(); ++i) {
    const GraphLayer& layer = layers[i];
    before[i].describe(table);
    if (layer.type != "relayout") {
      table.push_back({layer.name, layer.type, layer.definition.loss ? "" : to_string(layer.definition.output.shape),
                       parameter_count(layer) > 0 ? std::to_string(parameter_count(layer)) : "",
                       describe_division(divisions[i])});
    }
    after[i].describe(table);
  }
  return table;
}

Table node_table(const PlannedJob& job) {
  Table table{{"Node", "Weights and state", "Activations", "Sent a step: over bridges", "gradients", "weights"}};
  for (int node = 0; node < job.planning.plan.nodes_size(); ++node) {
    const NodeBudget& budget = job.planning.budgets[node];
    const auto sent = [&](Traffic traffic) { return budget.bytes_per_step.at(static_cast<size_t>(traffic)); };
    table.push_back({name_of(job.planning.plan.nodes(node)), format_bytes(budget.lasting_bytes),
                     format_bytes(budget.temporary_bytes),
                     format_bytes(sent(Traffic::kActivation) + sent(Traffic::kActivationGradient)),
                     format_bytes(sent(Traffic::kWeightGradient)), format_bytes(sent(Traffic::kWeight))});
  }
  return table;
}

int64_t parameter_count(const Graph& graph) {
  int64_t count = 0;
  std::set<int> counted;
  for (const GraphLayer& layer : graph.layers) count += parameter_count(layer, counted);
  return count;
}

}  // namespace

std::string describe_cluster(const plan::Plan& plan) {
  const int servers = plan.nodes_size() - worker_count(plan);
  return count_of(worker_count(plan), "worker") + (servers > 0 ? " and " + count_of(servers, "server") : "");
}

std::string describe_plan(const PlannedJob& job) {
  return fmt::format("{}: {}, {} of {}, on {}\n\n{}\n{}", job.file.job().name(),
                     count_of(parameter_count(job.planning.graph), "parameter"),
                     count_of(job.planning.plan.steps(), "step"), count_of(job.planning.plan.batch_size(), "sample"),
                     describe_cluster(job.planning.plan), render(layer_table(job)), render(node_table(job)));
}

std::string plan_as_json(const PlannedJob& job) {
  nlohmann::ordered_json json{{"name", job.file.job().name()},
                              {"parameters", parameter_count(job.planning.graph)},
                              {"steps", job.planning.plan.steps()}};
  for (const GraphLayer& layer : job.planning.graph.layers) {
    json["layers"].push_back({{"name", layer.name},
                              {"type", layer.type},
                              {"output", layer.definition.output.shape},
                              {"parameters", parameter_count(layer)}});
  }
  for (int node = 0; node < job.planning.plan.nodes_size(); ++node) {
    const NodeBudget& budget = job.planning.budgets[node];
    json["nodes"].push_back({{"name", name_of(job.planning.plan.nodes(node))},
                             {"weight_and_state_bytes", budget.lasting_bytes},
                             {"activation_bytes", budget.temporary_bytes},
                             {"bytes_sent_per_step", traffic_json(budget.bytes_per_step)}});
  }
  std::string plan;
  const absl::Status status =
      google::protobuf::json::MessageToJsonString(job.planning.plan, &plan, {.preserve_proto_field_names = true});
  if (!status.ok()) throw std::logic_error(status.ToString());
  json["plan"] = nlohmann::ordered_json::parse(plan);
  return dump(json) + "\n";
}

}  // namespace weft
