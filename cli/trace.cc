#include "cli/trace.h"

#include <numeric>

#include "cli/json_output.h"
#include "cli/table.h"
#include "common/plan_queries.h"
#include "common/storage/file.h"

namespace weft {
namespace {

constexpr std::array kUses{"computing", "updating", "sending", "waiting", "loading"};
constexpr size_t kMostRows = 16;
constexpr size_t kMostNodes = 8;

}  // namespace

Trace::Trace(const Graph& graph, const plan::Plan& plan) {
  for (const plan::Node& node : plan.nodes()) nodes_.push_back({name_of(node)});
  for (const plan::Part& part : plan.parts()) {
    const std::string& layer = graph.layers.at(part.layer()).name;
    nodes_[part.worker()].layers.push_back(part.has_compute() ? layer : "to " + layer);
  }
}

void Trace::add(int node, const wire::TimeUse& time) {
  std::vector<Span>& spans = nodes_.at(node).spans;
  spans.append_range(time.spans());
}

std::string Trace::Node::layer_of(const Span& span) const {
  return span.stage() < 0 ? "" : layers.at(span.stage()) + (span.backward() ? ", backward" : "");
}

void Trace::save(const std::filesystem::path& path) const {
  int64_t origin = INT64_MAX;
  for (const Node& node : nodes_)
    origin = node.spans.empty() ? origin : std::min(origin, node.spans.front().start_ns());
  auto events = nlohmann::ordered_json::array();
  for (int number = 1; const Node& node : nodes_) {
    events.push_back({{"ph", "M"}, {"pid", number}, {"name", "process_name"}, {"args", {{"name", node.name}}}});
    for (const Span& span : node.spans) {
      const std::string layer = node.layer_of(span);
      events.push_back({{"ph", "X"},
                        {"pid", number},
                        {"tid", number},
                        {"name", layer.empty() ? span.name() : layer + ": " + span.name()},
                        {"cat", kUses.at(span.use())},
                        {"ts", static_cast<double>(span.start_ns() - origin) / 1e3},
                        {"dur", static_cast<double>(span.duration_ns()) / 1e3},
                        {"args", {{"step", span.step() + 1}}}});
    }
    ++number;
  }
  replace_file(path, dump({{"traceEvents", events}}));
}

std::string Trace::summary() const {
  return table("Milliseconds a step", [](const Node&, const Span& span) { return kUses.at(span.use()); }) + "\n" +
         table("By layer",
               [](const Node& node, const Span& span) { return span.stage() < 0 ? "(none)" : node.layer_of(span); }) +
         "\n" + table("By operation", [](const Node&, const Span& span) { return span.name(); });
}

std::string Trace::table(const std::string& title,
                         const std::function<std::string(const Node&, const Span&)>& row_of) const {
  const size_t columns = std::min(nodes_.size(), kMostNodes);
  Table table{{title}};
  std::map<std::string, std::vector<double>> by_name;
  for (size_t column = 0; column < columns; ++column) {
    const Node& node = nodes_[column];
    table[0].push_back(node.name);
    // By row and step. The median leaves out the first step, and whatever else is rare.
    std::map<std::string, std::map<int64_t, double>> sums;
    for (const Span& span : node.spans)
      sums[row_of(node, span)][span.step()] += static_cast<double>(span.duration_ns()) / 1e6;
    for (const auto& [name, by_step] : sums) {
      std::vector<double> times;
      for (const auto& [step, time] : by_step) times.push_back(time);
      std::ranges::sort(times);
      by_name.try_emplace(name, columns).first->second[column] = times[(times.size() - 1) / 2];
    }
  }
  std::vector<std::pair<std::string, std::vector<double>>> rows(by_name.begin(), by_name.end());
  std::ranges::stable_sort(rows, std::greater(),
                           [](const auto& row) { return std::reduce(row.second.begin(), row.second.end()); });
  for (; rows.size() > kMostRows; rows.pop_back()) {
    auto& [name, times] = rows[rows.size() - 2];
    name = "(the rest)";
    std::ranges::transform(times, rows.back().second, times.begin(), std::plus());
  }
  for (const auto& [name, times] : rows) {
    std::vector<std::string>& cells = table.emplace_back(1, name);
    for (const double time : times) cells.push_back(fmt::format("{:.3f}", time));
  }
  return render(table);
}

}  // namespace weft
