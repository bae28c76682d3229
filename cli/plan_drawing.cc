#include "cli/plan_drawing.h"

#include "common/plan_queries.h"
#include "common/text.h"

namespace weft {
namespace {

Shape shape_of_value(const plan::Plan& plan, int value) { return shape_of(to_box(plan.values(value).box())); }

// Layers' names have no character that Graphviz would read.
std::string attributes_of(const Graph& graph, const plan::Plan& plan, const plan::Part& part) {
  const GraphLayer& layer = graph.layers[part.layer()];
  if (part.has_compute()) {
    const std::string shape = part.outputs().empty() ? "" : " " + to_string(shape_of_value(plan, part.outputs(0)));
    return fmt::format(R"(label="{}\n{}{}" shape=box fillcolor="{}")", layer.name, layer.type, shape,
                       layer.parameters.empty() ? "white" : "lightblue");
  }
  if (part.has_read())
    return fmt::format("label={:?} shape=cylinder fillcolor=white", plan.data().fields(part.read()).name());
  const char* kind = part.has_slice() ? "Slice" : part.has_concat() ? "Concat" : part.has_split() ? "Split" : "add";
  return fmt::format("label={} fillcolor=lightyellow", kind);
}

}  // namespace

std::string draw_plan(const Graph& graph, const plan::Plan& plan) {
  std::vector<std::string> frames(plan.nodes_size());
  std::string edges;
  // By value and by bridge: the part that made it. A Bridge is drawn as an edge.
  std::map<int, int> makers;
  std::map<int, int> senders;
  for (int index = 0; index < plan.parts_size(); ++index) {
    const plan::Part& part = plan.parts(index);
    if (part.has_bridge_source()) {
      senders[part.bridge_source().id()] = makers.at(part.inputs(0));
      continue;
    }
    if (part.has_bridge_destination()) {
      makers[part.outputs(0)] = senders.at(part.bridge_destination().id());
      continue;
    }
    frames[part.worker()] += fmt::format("    p{} [{}]\n", index, attributes_of(graph, plan, part));
    for (const int value : part.outputs()) makers[value] = index;
    for (const int value : part.inputs()) {
      const bool crosses = plan.parts(makers.at(value)).worker() != part.worker();
      const std::string bridge =
          fmt::format(R"x( [color=red label="Bridge {}"])x", to_string(shape_of_value(plan, value)));
      edges += fmt::format("  p{} -> p{}{}\n", makers.at(value), index, crosses ? bridge : "");
    }
  }
  std::vector<int64_t> owned(plan.nodes_size());
  for (const plan::Chunk& chunk : plan.chunks()) owned[chunk.owner()] += range_of(chunk).size();
  std::string text = "digraph plan {\n  newrank=true\n  node [style=filled]\n";
  for (int node = 0; node < plan.nodes_size(); ++node) {
    text += fmt::format(
        "  subgraph cluster_{0} {{\n    label=\"{1}\"\n    w{0} [label=\"owns {2}\" shape=plain style=\"\"]\n{3}  }}\n",
        node, name_of(plan.nodes(node)), format_bytes(owned[node] * sizeof(float)), frames[node]);
  }
  return text + edges + "}\n";
}

}  // namespace weft
