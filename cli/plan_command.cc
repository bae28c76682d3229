#include "cli/plan_command.h"

#include <fmt/ranges.h>
#include <google/protobuf/json/json.h>

#include "cli/hardware.h"
#include "cli/json_output.h"
#include "cli/local_cluster.h"
#include "cli/plan_drawing.h"
#include "cli/plan_sizes.h"
#include "cli/table.h"
#include "common/plan_queries.h"
#include "common/text.h"
#include "worker/plan/division.h"
#include "worker/plan/pace.h"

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
  if (sharding.input == Sharding::kWhole && !sharding.name)
    return fmt::format("whole on workers {}", format_ranks(workers));
  return fmt::format(
      "{} {} on workers {}",
      sharding.name ? proto::Partition::Kind_Name(*sharding.name) : fmt::format("dimension {}", sharding.input),
      sizes.size() > 4 && std::ranges::max(sizes) - std::ranges::min(sizes) <= 1
          ? fmt::format("about {} each", division.shares.back().range.end / std::ssize(sizes))
          : fmt::format("{}", fmt::join(sizes, "+")),
      format_ranks(workers));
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
    bytes += bridge_bytes(plan, part);
  }

  void describe(Table& table) const {
    if (counts.empty()) return;
    std::vector<std::string> kinds;
    for (const auto& [kind, count] : counts) kinds.push_back(fmt::format("{} x{}", kind, count));
    table.push_back({fmt::format("  + {}{}", fmt::join(kinds, ", "),
                                 bytes > 0 ? fmt::format(": {} a step", format_bytes(bytes)) : "")});
  }
};

// Of the first group.
Table layer_table(const Graph& graph, const plan::Plan& plan) {
  const std::vector<GraphLayer>& layers = graph.layers;
  const std::vector<Group> groups = form_groups(plan);
  const Group& group = *std::ranges::find_if(groups, [](const Group& any) { return !any.samples.empty(); });
  std::vector<Connections> before(layers.size());
  std::vector<Connections> after(layers.size());
  for (const plan::Part& part : plan.parts()) {
    if (std::ranges::contains(group.workers, part.worker()))
      (part.has_exchange() ? before : after)[part.layer()].add(plan, part);
  }
  const std::vector<Division> divisions = choose_divisions(graph, plan.cluster().strategy(), group);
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

Table node_table(const Proposal& proposal) {
  Table table{{"Node", "Weights and state", "Activations", "Sent a step: over bridges", "gradients", "weights"}};
  for (int node = 0; node < proposal.plan.nodes_size(); ++node) {
    const NodeBudget& budget = proposal.budgets[node];
    const auto sent = [&](Traffic traffic) { return budget.bytes_per_step.at(static_cast<size_t>(traffic)); };
    table.push_back({name_of(proposal.plan.nodes(node)), format_bytes(budget.lasting_bytes),
                     format_bytes(budget.temporary_bytes),
                     format_bytes(sent(Traffic::kActivation) + sent(Traffic::kActivationGradient)),
                     format_bytes(sent(Traffic::kWeightGradient)), format_bytes(sent(Traffic::kWeight))});
  }
  return table;
}

std::string describe_arrangement(const plan::Plan& plan) {
  const proto::Cluster& cluster = plan.cluster();
  const proto::Strategy& strategy = cluster.strategy();
  std::string text;
  if (strategy.groups() > 1) {
    const char* manner = cluster.has_asynchronous()  ? "are asynchronous"
                         : cluster.has_local_steps() ? "take local steps"
                                                     : "split each batch";
    text = fmt::format("{} groups of {} {}; the first is shown.\n", strategy.groups(),
                       count_of(group_size(strategy), "worker"), manner);
  }
  if (micro_batches(plan) > 1)
    text += fmt::format("A step has {} micro-batches of {}.\n", micro_batches(plan),
                        count_of(plan.micro_batch_size(), "sample"));
  return text;
}

Table forecast_table(const plan::Plan& plan) {
  Table table{{"Predicted", "Step", "Sent a step", "Memory used at most"}};
  for (const auto& [name, forecast] :
       {std::pair("This plan", &plan.forecast()), {"Plain data parallelism", &plan.plain_forecast()}}) {
    table.push_back({name, format_seconds(forecast->step_seconds()),
                     format_bytes(static_cast<uint64_t>(forecast->bytes_sent())),
                     fmt::format("{:.0f}%", 100 * forecast->memory_load())});
  }
  return table;
}

std::vector<std::string> notes_on(const Proposal& proposal) {
  std::vector<std::string> notes = remarks_on(proposal.plan);
  if (proposal.shortfall) notes.push_back(*proposal.shortfall);
  return notes;
}

std::string as_text(const std::string& name, const Graph& graph, const Proposal& proposal) {
  const plan::Plan& plan = proposal.plan;
  std::string text =
      fmt::format("{}: {}, {} of {}, on {}\n{}\n{}\n{}", name, count_of(parameter_count(graph), "parameter"),
                  count_of(plan.steps(), "step"), count_of(plan.batch_size(), "sample"), describe_cluster(plan),
                  describe_arrangement(plan), render(layer_table(graph, plan)), render(node_table(proposal)));
  if (plan.has_forecast()) text += "\n" + render(forecast_table(plan));
  for (const std::string& note : notes_on(proposal)) text += fmt::format("\nNote: {}\n", note);
  return text;
}

std::string as_json(const std::string& name, const Graph& graph, const Proposal& proposal) {
  nlohmann::ordered_json json{{"name", name},
                              {"parameters", parameter_count(graph)},
                              {"steps", proposal.plan.steps()},
                              {"flops_per_step", flops_per_step(graph)},
                              {"notes", notes_on(proposal)}};
  for (const GraphLayer& layer : graph.layers) {
    json["layers"].push_back({{"name", layer.name},
                              {"type", layer.type},
                              {"output", layer.definition.output.shape},
                              {"parameters", parameter_count(layer)}});
  }
  for (int node = 0; node < proposal.plan.nodes_size(); ++node) {
    const NodeBudget& budget = proposal.budgets[node];
    json["nodes"].push_back({{"name", name_of(proposal.plan.nodes(node))},
                             {"weight_and_state_bytes", budget.lasting_bytes},
                             {"activation_bytes", budget.temporary_bytes},
                             {"bytes_sent_per_step", traffic_json(budget.bytes_per_step)}});
  }
  std::string plan;
  const absl::Status status =
      google::protobuf::json::MessageToJsonString(proposal.plan, &plan, {.preserve_proto_field_names = true});
  if (!status.ok()) throw std::logic_error(status.ToString());
  json["plan"] = nlohmann::ordered_json::parse(plan);
  return dump(json) + "\n";
}

Proposal propose_for_hardware(PlannedJob& job, const proto::Hardware& hardware) {
  const proto::Job& settings = job.file.job();
  if (settings.cluster().workers() != host_count(hardware.worker()) ||
      settings.cluster().servers() != host_count(hardware.server())) {
    throw InputError("--cluster describes other nodes than the {} of --plan", describe_cluster(job.net.plan));
  }
  const plan::Survey survey = survey_of(hardware, job.net.graph, settings.updater());
  Proposal proposal = propose(
      {.job = settings, .data = job.net.data, .nodes = survey, .measure = [&] { return plan::Survey(survey); }});
  if (!proposal.plan.has_forecast()) add_forecasts(settings, job.net.graph, survey, proposal.plan);
  return proposal;
}

// As `weft train` would.
Proposal propose_for_threads(PlannedJob& job) {
  const proto::Job& settings = job.file.job();
  const std::unique_ptr<LocalCluster> cluster = start_threads({job.net.plan, job.data});
  Coordinator& coordinator = cluster->coordinator();
  const Team team = coordinator.await_team(settings.cluster().workers(), settings.cluster().servers(), std::nullopt);
  const auto measure = [&] { return coordinator.survey(settings, job.net.data, team, false); };
  return propose({.job = settings, .data = job.net.data, .nodes = describe_team(team), .measure = measure});
}

}  // namespace

std::string describe_cluster(const plan::Plan& plan) {
  const int servers = plan.nodes_size() - worker_count(plan);
  return count_of(worker_count(plan), "worker") + (servers > 0 ? " and " + count_of(servers, "server") : "");
}

std::string show_plan(JobOptions job_options, const PlanOptions& options) {
  std::optional<proto::Hardware> hardware;
  if (options.cluster) {
    hardware = read_hardware(*options.cluster);
    job_options.settings.push_back(fmt::format("cluster {{ workers: {} servers: {} }}", host_count(hardware->worker()),
                                               host_count(hardware->server())));
  }
  if (options.out && std::filesystem::exists(*options.out))
    throw InputError("{} exists already; choose another --out", options.out->string());
  PlannedJob job(job_options);
  const Proposal proposal = hardware ? propose_for_hardware(job, *hardware) : propose_for_threads(job);
  if (options.out) replace_file(*options.out, to_text(proposal.plan));
  const std::string& name = job.file.job().name();
  if (options.dot) return draw_plan(job.net.graph, proposal.plan);
  return options.json ? as_json(name, job.net.graph, proposal) : as_text(name, job.net.graph, proposal);
}

}  // namespace weft
