#include "worker/plan/step_costs.h"

#include "common/params/updater.h"
#include "common/plan_queries.h"
#include "common/program/overlap.h"
#include "worker/plan/pace.h"
#include "worker/plan/pipeline.h"

namespace weft {
namespace {

// Of the activations, with `cache: NONE`.
constexpr double kPartKept = 0.4;

double count_in(const plan::Box& box, int from_dimension = 0) {
  double count = 1;
  for (int dim = from_dimension; dim < box.begin_size(); ++dim)
    count *= static_cast<double>(box.end(dim) - box.begin(dim));
  return count;
}

double rows_in(const plan::Box& box) { return static_cast<double>(box.end(0) - box.begin(0)); }

}  // namespace

const plan::Link& link_between(const plan::Survey& survey, int from, int to) {
  const auto& links = survey.nodes(from).links();
  if (const auto known = links.find(to); known != links.end()) return known->second;
  if (links.empty()) return plan::Link::default_instance();
  return std::ranges::min_element(links, {}, [](const auto& link) { return link.second.bytes_per_second(); })->second;
}

const plan::Part::Bridge& bridge_of(const plan::Part& part) {
  return part.has_bridge_source() ? part.bridge_source() : part.bridge_destination();
}

StepCosts::StepCosts(const Graph& graph, const plan::Plan& plan, const plan::Survey& survey)
    : tasks(plan.parts_size()),
      journeys(plan.pieces_size()),
      leads(pipeline_leads(graph, plan)),
      servers(plan.cluster().strategy().spares_servers() || plan.cluster().has_local_steps()
                  ? 0
                  : plan.cluster().servers()),
      graph_(graph),
      plan_(plan),
      cluster_(plan.cluster()),
      survey_(survey),
      passes_(static_cast<int>(micro_batches(plan))),
      wire_bytes_(cluster_.wire() == proto::Precision::BF16 ? 2 : 4) {
  for (const int worker : cluster_.strategy().workers())
    threads_[survey.nodes(worker).machine()] += survey.nodes(worker).threads();
  for (int index = 0; index < plan.parts_size(); ++index) describe_part(index);
  for (int index = 0; index < plan.pieces_size(); ++index) describe_piece(index);
}

std::vector<double> StepCosts::memory_needs(bool recomputes) const {
  std::vector<double> numbers(plan_.nodes_size());
  for (const plan::Part& part : plan_.parts()) {
    if (!part.has_compute() && !part.has_bridge_destination()) continue;
    const double kept = std::min(passes_, leads[part.worker()] + 1) * (recomputes ? kPartKept : 1);
    for (const int value : part.outputs()) numbers[part.worker()] += kept * count_in(plan_.values(value).box());
  }
  for (int index = 0; index < plan_.pieces_size(); ++index) {
    const Journey& piece = journeys[index];
    const plan::Treatment& treatment = treatment_of(index);
    const double size = count_in(plan_.pieces(index).box());
    const bool stores_gradient = piece.numbers > 0 && (piece.travels || passes_ > 1 || plan_.updater().has_clip_norm());
    const double state = size * state_slots(plan_, treatment);
    const double copies = 1 + (stores_gradient ? 1 : 0) + (cluster_.has_local_steps() ? 2 : 0);
    for (const int user : piece.users)
      numbers[user] += size * copies + (piece.on_servers ? 0 : state / piece.user_count);
    for (int server = cluster_.workers(); piece.on_servers && server < plan_.nodes_size(); ++server)
      numbers[server] += (size + state) / servers;
  }
  for (double& need : numbers) need *= sizeof(float);
  return numbers;
}

const plan::Pace& StepCosts::pace_of(int worker) const { return survey_.nodes(worker).pace(); }
const plan::Treatment& StepCosts::treatment_of(int piece) const {
  return plan_.parameters(plan_.pieces(piece).parameter()).treatment();
}

// How much longer a worker takes than it was seen to, for want of cores.
double StepCosts::crowding(int worker) const {
  const plan::Survey::Node& node = survey_.nodes(worker);
  return std::max(1.0, threads_.at(node.machine()) / std::max({1.0, 1.0 * node.machine_cores(), 1.0 * node.threads()}));
}

double StepCosts::seconds_to_visit(int worker, double numbers) const {
  return numbers * sizeof(float) * crowding(worker) * pace_of(worker).update() / update_traffic(plan_.updater(), 2);
}

double StepCosts::seconds_to_update(int worker, double numbers, double shares) const {
  return seconds_to_visit(worker, numbers * update_traffic(plan_.updater(), shares) / sizeof(float));
}

void StepCosts::describe_part(int index) {
  const plan::Part& part = plan_.parts(index);
  Task& task = tasks[index];
  if (part.has_compute()) return describe_layer(index);
  if (part.has_read()) return;
  const plan::Value& value = plan_.values(part.inputs().empty() ? part.outputs(0) : part.inputs(0));
  task.has_gradient = value.has_gradient();
  if (part.has_bridge_source() || part.has_bridge_destination()) {
    task.bytes = count_in(value.box()) * wire_bytes_;
    task.link = &link_between(survey_, part.worker(), bridge_of(part).peer());
    if (part.has_bridge_source()) describe_overlap(index);
    bridges = std::max(bridges, bridge_of(part).id() + 1);
    return;
  }
  double numbers = 0;
  for (const auto* values : {&part.inputs(), &part.outputs()}) {
    for (const int other : *values) numbers += count_in(plan_.values(other).box());
  }
  // A cut between samples is only a view, and a Split within one worker was timed with its layers.
  if ((part.has_slice() && part.slice() == 0) || (part.has_concat() && part.concat() == 0)) return;
  if (part.has_split() && (index + 1 == plan_.parts_size() || !plan_.parts(index + 1).has_bridge_source())) return;
  if (!part.has_split()) task.forward = seconds_to_visit(part.worker(), numbers);
  if (!part.has_add() && task.has_gradient) task.backward = seconds_to_visit(part.worker(), numbers);
}

// As overlap_transfers does, for a dense layer's output that is cut by sample.
void StepCosts::describe_overlap(int index) {
  const auto producer_of = [&](int reader) {
    const int value = plan_.parts(reader).inputs(0);
    while (!std::ranges::contains(plan_.parts(reader).outputs(), value)) --reader;
    return reader;
  };
  const int cut = producer_of(index);
  if (!plan_.parts(cut).has_slice() || plan_.parts(cut).slice() != 0) return;
  const int producer = producer_of(cut);
  const plan::Part& dense = plan_.parts(producer);
  if (!dense.has_compute() || graph_.layers[dense.layer()].type != "dense") return;
  const double rows = count_in(plan_.values(dense.outputs(0)).box()) /
                      static_cast<double>(to_box(plan_.values(dense.outputs(0)).box()).back().size());
  const double staying = 1.0 / plan_.parts(cut).outputs_size();
  if (!pays_to_split(std::lround(rows * staying), count_in(plan_.pieces(dense.pieces(0)).box()))) return;
  tasks[index].overlap = staying * tasks[producer].forward;
  // The input's gradient costs about what the output does.
  if (plan_.values(dense.inputs(0)).has_gradient()) tasks[index].backward_overlap = tasks[index].overlap;
}

void StepCosts::describe_layer(int index) {
  const plan::Part& part = plan_.parts(index);
  const GraphLayer& layer = graph_.layers[part.layer()];
  const plan::Box& input = plan_.values(part.inputs(0)).box();
  const auto part_of = [&](const plan::Box& box, const Shape& whole) {
    return count_in(box, 1) * static_cast<double>(whole[0]) / static_cast<double>(element_count(whole));
  };
  double fraction = part_of(input, graph_.output_of(layer.inputs[0]).shape);
  if (!part.outputs().empty())
    fraction = std::min(fraction, part_of(plan_.values(part.outputs(0)).box(), layer.definition.output.shape));
  if (!part.pieces().empty()) {
    fraction = std::min(fraction, count_in(plan_.pieces(part.pieces(0)).box()) /
                                      static_cast<double>(element_count(layer.definition.parameters[0].shape)));
  }
  const plan::Pace::Layer& times = pace_of(part.worker()).layers(part.layer());
  Task& task = tasks[index];
  const double scale = fraction * crowding(part.worker());
  task.forward = scale * (times.forward().fixed() + times.forward().per_sample() * rows_in(input));
  task.backward = scale * (times.backward().fixed() + times.backward().per_sample() * rows_in(input));
  for (int i = 0; i < part.pieces_size(); ++i) {
    if (part.pieces(i) < 0) continue;
    Journey& piece = journeys[part.pieces(i)];
    if (!std::ranges::contains(piece.users, part.worker())) {
      piece.users.push_back(part.worker());
      task.completes.push_back(part.pieces(i));
      if (i == 0) piece.saving = scale * times.fusion_saving();
    }
    piece.rows += rows_in(input) * passes_ * static_cast<double>(layer.definition.parameters[i].rows_per_sample);
    if (treatment_of(part.pieces(i)).rows_per_sample() == 0)
      task.accumulation += seconds_to_visit(part.worker(), 2 * count_in(plan_.pieces(part.pieces(i)).box()));
  }
  const bool is_last = index + 1 == plan_.parts_size() || !plan_.parts(index + 1).has_compute() ||
                       plan_.parts(index + 1).layer() != part.layer();
  const int64_t together = layer.definition.samples_together;
  const bool splits_samples = together > 0 && rows_in(input) < static_cast<double>(plan_.micro_batch_size()) &&
                              (input.begin(0) % together != 0 || input.end(0) % together != 0);
  if (!is_last || !(splits_samples || (layer.definition.loss && fraction < 1))) return;
  int& first = task.first_of_exchange = index;
  while (first > 0 && plan_.parts(first - 1).has_compute() && plan_.parts(first - 1).layer() == part.layer()) --first;
}

void StepCosts::describe_piece(int index) {
  Journey& piece = journeys[index];
  const plan::Treatment& treatment = treatment_of(index);
  const plan::Box& box = plan_.pieces(index).box();
  const int copies = is_synchronous(cluster_) ? cluster_.strategy().groups() : 1;
  piece.user_count = static_cast<double>(piece.users.size()) * copies;
  if (!takes_shares(treatment)) return;
  piece.on_servers = servers > 0 && !treatment.on_workers();
  piece.travels = piece.on_servers || piece.user_count > 1;
  const double remote = piece.on_servers ? 1 : (piece.user_count - 1) / piece.user_count;
  if (treatment.rows_per_sample() == 0) {
    piece.numbers = count_in(box);
    piece.gradient_bytes = piece.weight_bytes = piece.numbers * wire_bytes_ * remote;
  } else if (piece.travels) {
    // One node owns it, and sends every user all the rows that any has touched.
    const double bytes = piece.rows * copies * (count_in(box, 1) + 1) * sizeof(float);
    piece.gradient_bytes = bytes * remote;
    piece.weight_bytes = bytes * (piece.on_servers ? 1 : piece.user_count - 1);
  }
}

}  // namespace weft
