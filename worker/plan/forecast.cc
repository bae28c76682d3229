#include "worker/plan/forecast.h"

#include <numeric>
#include <set>

#include "common/params/updater.h"
#include "common/plan_queries.h"
#include "common/program/overlap.h"
#include "worker/plan/memory.h"
#include "worker/plan/pace.h"
#include "worker/plan/pipeline.h"
#include "worker/plan/planner.h"
#include "worker/plan/wiring.h"

namespace weft {
namespace {

constexpr double kSecondsBetweenSteps = 1e-5;
// Each worker's speed wavers, and those that wait for each other move at the pace of whichever is slowest just then.
constexpr double kCostOfWavering = 1.08;
// Of the activations, with `cache: NONE`.
constexpr double kPartKept = 0.4;

double count_in(const plan::Box& box, int from_dimension = 0) {
  double count = 1;
  for (int dim = from_dimension; dim < box.begin_size(); ++dim)
    count *= static_cast<double>(box.end(dim) - box.begin(dim));
  return count;
}

double rows_in(const plan::Box& box) { return static_cast<double>(box.end(0) - box.begin(0)); }

// When a node, or the servers together, will next be free to compute, to send and to receive.
struct Clocks {
  double now = 0, out = 0, in = 0;
  // A step ends only once all that it sent over Bridges has been taken.
  double credits_back = 0;
  // Only the senders of one exchange are taken to compete for a receiver.
  int exchange = -1;
};

// One part's costs for one micro-batch.
struct Task {
  double forward = 0, backward = 0;
  // Adding its weight gradients to earlier ones.
  double accumulation = 0;
  // For a Bridge's end.
  double bytes = 0;
  bool has_gradient = false;
  const plan::Link* link = nullptr;
  // For a Bridge's source: the work that goes on while its tensor travels, and while its gradient does.
  double overlap = 0, backward_overlap = 0;
  // Set on the last part of a layer whose parts exchange statistics.
  int first_of_exchange = -1;
  // The pieces whose gradients it completes.
  std::vector<int> completes;
};

// One piece's costs for one step.
struct Journey {
  std::vector<int> users;
  // Over all groups.
  double user_count = 0;
  double numbers = 0, rows = 0;
  bool on_servers = false, travels = false;
  // What one user sends and gets.
  double gradient_bytes = 0, weight_bytes = 0;
  // What the fused update of a piece that stays saves.
  double saving = 0;
  double gradients_there = 0, weights_back = 0;
};

class Simulation {
 public:
  // The plan has one group's parts.
  Simulation(const Graph& graph, const plan::Plan& plan, const plan::Survey& survey)
      : graph_(graph),
        plan_(plan),
        cluster_(plan.cluster()),
        survey_(survey),
        passes_(static_cast<int>(micro_batches(plan))),
        leads_(pipeline_leads(graph, plan)),
        servers_(cluster_.strategy().spares_servers() || cluster_.has_local_steps() ? 0 : cluster_.servers()),
        wire_bytes_(cluster_.wire() == proto::Precision::BF16 ? 2 : 4),
        tasks_(plan.parts_size()),
        journeys_(plan.pieces_size()),
        clocks_(plan.nodes_size()) {
    for (const int worker : cluster_.strategy().workers())
      threads_[survey.nodes(worker).machine()] += survey.nodes(worker).threads();
    for (int index = 0; index < plan.parts_size(); ++index) describe_part(index);
    for (int index = 0; index < plan.pieces_size(); ++index) describe_piece(index);
  }

  // The first step starts with every weight in place, and the second may not have settled.
  double step_seconds() {
    double before = 0;
    double after = 0;
    for (int step = 0; step < 3; ++step) {
      bytes_sent_ = 0;
      run_step();
      before = std::exchange(after, std::ranges::max(clocks_, {}, &Clocks::now).now);
    }
    return after - before;
  }

  // By the group, in the last step.
  double bytes_sent() const { return bytes_sent_; }

  // By node.
  std::vector<double> memory_needs(bool recomputes) const {
    std::vector<double> numbers(plan_.nodes_size());
    for (const plan::Part& part : plan_.parts()) {
      if (!part.has_compute() && !part.has_bridge_destination()) continue;
      const double kept = std::min(passes_, leads_[part.worker()] + 1) * (recomputes ? kPartKept : 1);
      for (const int value : part.outputs()) numbers[part.worker()] += kept * count_in(plan_.values(value).box());
    }
    for (int index = 0; index < plan_.pieces_size(); ++index) {
      const Journey& piece = journeys_[index];
      const plan::Treatment& treatment = treatment_of(index);
      const double size = count_in(plan_.pieces(index).box());
      const bool stores_gradient =
          piece.numbers > 0 && (piece.travels || passes_ > 1 || plan_.updater().has_clip_norm());
      const double state = size * state_slots(plan_, treatment);
      const double copies = 1 + (stores_gradient ? 1 : 0) + (cluster_.has_local_steps() ? 2 : 0);
      for (const int user : piece.users)
        numbers[user] += size * copies + (piece.on_servers ? 0 : state / piece.user_count);
      for (int server = cluster_.workers(); piece.on_servers && server < plan_.nodes_size(); ++server)
        numbers[server] += (size + state) / servers_;
    }
    for (double& need : numbers) need *= sizeof(float);
    return numbers;
  }

 private:
  const plan::Pace& pace_of(int worker) const { return survey_.nodes(worker).pace(); }
  const plan::Treatment& treatment_of(int piece) const {
    return plan_.parameters(plan_.pieces(piece).parameter()).treatment();
  }

  // How much longer a worker takes than it was seen to, for want of cores.
  double crowding(int worker) const {
    const plan::Survey::Node& node = survey_.nodes(worker);
    return std::max(1.0,
                    threads_.at(node.machine()) / std::max({1.0, 1.0 * node.machine_cores(), 1.0 * node.threads()}));
  }

  double seconds_to_visit(int worker, double numbers) const {
    return numbers * sizeof(float) * crowding(worker) * pace_of(worker).update() / update_traffic(plan_.updater(), 2);
  }

  double seconds_to_update(int worker, double numbers, double shares) const {
    return seconds_to_visit(worker, numbers * update_traffic(plan_.updater(), shares) / sizeof(float));
  }

  void describe_part(int index) {
    const plan::Part& part = plan_.parts(index);
    Task& task = tasks_[index];
    if (part.has_compute()) return describe_layer(index);
    if (part.has_read()) return;
    const plan::Value& value = plan_.values(part.inputs().empty() ? part.outputs(0) : part.inputs(0));
    task.has_gradient = value.has_gradient();
    if (part.has_bridge_source() || part.has_bridge_destination()) {
      task.bytes = count_in(value.box()) * wire_bytes_;
      task.link = &link_between(survey_, part.worker(), bridge_of(part).peer());
      if (part.has_bridge_source()) describe_overlap(index);
      bridges_ = std::max(bridges_, bridge_of(part).id() + 1);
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
  void describe_overlap(int index) {
    const auto producer_of = [&](int reader) {
      const int value = plan_.parts(reader).inputs(0);
      while (std::ranges::count(plan_.parts(reader).outputs(), value) == 0) --reader;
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
    tasks_[index].overlap = staying * tasks_[producer].forward;
    // The input's gradient costs about what the output does.
    if (plan_.values(dense.inputs(0)).has_gradient()) tasks_[index].backward_overlap = tasks_[index].overlap;
  }

  void describe_layer(int index) {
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
    Task& task = tasks_[index];
    const double scale = fraction * crowding(part.worker());
    task.forward = scale * (times.forward().fixed() + times.forward().per_sample() * rows_in(input));
    task.backward = scale * (times.backward().fixed() + times.backward().per_sample() * rows_in(input));
    for (int i = 0; i < part.pieces_size(); ++i) {
      if (part.pieces(i) < 0) continue;
      Journey& piece = journeys_[part.pieces(i)];
      if (std::ranges::count(piece.users, part.worker()) == 0) {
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

  void describe_piece(int index) {
    Journey& piece = journeys_[index];
    const plan::Treatment& treatment = treatment_of(index);
    const plan::Box& box = plan_.pieces(index).box();
    const int copies = is_synchronous(cluster_) ? cluster_.strategy().groups() : 1;
    piece.user_count = static_cast<double>(piece.users.size()) * copies;
    if (!takes_shares(treatment)) return;
    piece.on_servers = servers_ > 0 && !treatment.on_workers();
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

  static const plan::Part::Bridge& bridge_of(const plan::Part& part) {
    return part.has_bridge_source() ? part.bridge_source() : part.bridge_destination();
  }

  // The slowest that a worker has to the others that take part, or to the servers.
  const plan::Link& link_for_weights(int worker, bool to_servers) {
    const plan::Link*& slowest = weight_links_[{worker, to_servers}];
    if (slowest != nullptr) return *slowest;
    const auto consider = [&](int peer) {
      const plan::Link& link = link_between(survey_, worker, peer);
      if (peer != worker && (slowest == nullptr || link.bytes_per_second() < slowest->bytes_per_second()))
        slowest = &link;
    };
    for (int server = cluster_.workers(); to_servers && server < plan_.nodes_size(); ++server) consider(server);
    if (!to_servers) std::ranges::for_each(cluster_.strategy().workers(), consider);
    return *slowest;
  }

  static double work_for(const plan::Link& link, double bytes, double messages) {
    return bytes * link.work_per_byte() + messages * link.work_per_message();
  }

  double messages_for(double bytes) const {
    return bytes / static_cast<double>(cluster_.strategy().chunk_size() * sizeof(float));
  }

  // Returns when the bytes will have arrived.
  double send(Clocks& sender, const plan::Link& link, double bytes, double messages) {
    bytes_sent_ += bytes;
    sender.out = std::max(sender.out, sender.now) + bytes / link.bytes_per_second();
    sender.now += work_for(link, bytes, messages);
    return sender.out + link.latency();
  }

  // The work may be done while waiting.
  static void receive(Clocks& receiver, const plan::Link& link, double bytes, double messages, double arrival) {
    receiver.now = std::max(receiver.now + work_for(link, bytes, messages), arrival);
  }

  void run_step() {
    arrivals_.assign(static_cast<size_t>(bridges_) * passes_, 0);
    for (Clocks& clocks : clocks_) clocks.now += kSecondsBetweenSteps;
    const int rounds = passes_ + std::ranges::max(leads_);
    for (int round = 0; round < rounds; ++round) {
      for (int index = 0; round < passes_ && index < plan_.parts_size(); ++index) run_part(index, round, false);
      for (int index = plan_.parts_size(); index-- > 0;) {
        const int pass = round - leads_[plan_.parts(index).worker()];
        if (pass >= 0 && pass < passes_) run_part(index, pass, true);
      }
    }
    for (Journey& piece : journeys_) {
      if (piece.travels && !piece.on_servers) update_on_workers(piece);
    }
    for (Clocks& clocks : clocks_) clocks.now = std::max(clocks.now, clocks.credits_back);
  }

  void run_part(int index, int pass, bool backward) {
    const plan::Part& part = plan_.parts(index);
    const Task& task = tasks_[index];
    Clocks& clocks = clocks_[part.worker()];
    if (task.link != nullptr) {
      if (!backward || task.has_gradient) cross_bridge(part, task, pass, backward);
      return;
    }
    if (!backward && pass == 0) {
      for (const int piece : task.completes) take_weights(journeys_[piece], part.worker());
    }
    if (backward && task.first_of_exchange >= 0 && !part.outputs().empty())
      exchange_statistics(task.first_of_exchange, index);
    clocks.now += backward ? task.backward + (pass > 0 ? task.accumulation : 0) : task.forward;
    if (!backward && task.first_of_exchange >= 0) exchange_statistics(task.first_of_exchange, index);
    if (!backward || pass + 1 < passes_) return;
    for (const int piece : task.completes) hand_in(journeys_[piece], part.worker());
  }

  void cross_bridge(const plan::Part& part, const Task& task, int pass, bool backward) {
    Clocks& clocks = clocks_[part.worker()];
    double& arrival = arrivals_[static_cast<size_t>(bridge_of(part).id()) * passes_ + pass];
    if (part.has_bridge_source() == backward)
      return receive(clocks, *task.link, task.bytes, 1, arrival - task.backward_overlap);
    clocks.now -= task.overlap;
    arrival = send(clocks, *task.link, task.bytes, 1);
    clocks.now += task.overlap;
    clocks.credits_back = std::max(clocks.credits_back, arrival + task.link->latency());
    Clocks& peer = clocks_[bridge_of(part).peer()];
    const int exchange = 2 * (part.exchange() * passes_ + pass) + (backward ? 1 : 0);
    if (std::exchange(peer.exchange, exchange) == exchange)
      arrival = std::max(arrival, peer.in + task.bytes / task.link->bytes_per_second());
    peer.in = arrival;
  }

  void exchange_statistics(int first, int last) {
    const bool across_groups = is_synchronous(cluster_) && !plan_.parts(last).outputs().empty();
    const int peers = (last - first + 1) * (across_groups ? cluster_.strategy().groups() : 1) - 1;
    if (peers == 0) return;
    double latest = 0;
    for (int index = first; index <= last; ++index) latest = std::max(latest, clocks_[plan_.parts(index).worker()].now);
    for (int index = first; index <= last; ++index) {
      const plan::Link& link = link_for_weights(plan_.parts(index).worker(), false);
      receive(clocks_[plan_.parts(index).worker()], link, 0, 2 * peers, latest + link.latency());
    }
  }

  void take_weights(const Journey& piece, int worker) {
    if (!piece.travels) return;
    receive(clocks_[worker], link_for_weights(worker, piece.on_servers), piece.weight_bytes,
            messages_for(piece.weight_bytes), piece.weights_back);
  }

  void hand_in(Journey& piece, int worker) {
    Clocks& clocks = clocks_[worker];
    if (!piece.travels) {
      const bool is_fused = passes_ == 1 && !plan_.updater().has_clip_norm();
      clocks.now += seconds_to_update(worker, piece.numbers, 2) - (is_fused ? piece.saving : 0);
      return;
    }
    const plan::Link& link = link_for_weights(worker, piece.on_servers);
    piece.gradients_there =
        std::max(piece.gradients_there, send(clocks, link, piece.gradient_bytes, messages_for(piece.gradient_bytes)));
    if (piece.on_servers) serve(piece, worker, link);
  }

  // Every group's gradients and weights cross the servers' links.
  void serve(Journey& piece, int worker, const plan::Link& link) {
    Clocks& servers = clocks_.back();
    const double load = 1.0 * cluster_.strategy().groups() / servers_;
    const double bytes = load * (piece.gradient_bytes + piece.weight_bytes);
    servers.in = std::max(servers.in + load * piece.gradient_bytes / link.bytes_per_second(), piece.gradients_there);
    servers.now = std::max(servers.now + work_for(link, bytes, messages_for(bytes)), servers.in) +
                  load * seconds_to_update(worker, piece.numbers / piece.user_count, piece.user_count);
    // The first chunks start back while the last are still coming.
    servers.out = std::max(servers.out + load * piece.weight_bytes / link.bytes_per_second(), servers.now);
    piece.weights_back = servers.out + link.latency();
    bytes_sent_ += piece.weight_bytes;
  }

  void update_on_workers(Journey& piece) {
    for (const int worker : piece.users) {
      Clocks& clocks = clocks_[worker];
      const plan::Link& link = link_for_weights(worker, false);
      receive(clocks, link, piece.gradient_bytes, messages_for(piece.gradient_bytes), piece.gradients_there);
      // Its first chunks leave while it updates the rest.
      piece.weights_back =
          std::max(piece.weights_back, send(clocks, link, piece.weight_bytes, messages_for(piece.weight_bytes)));
      clocks.now += seconds_to_update(worker, piece.numbers / piece.user_count, piece.user_count);
      piece.weights_back = std::max(piece.weights_back, clocks.now + link.latency());
    }
  }

  const Graph& graph_;
  const plan::Plan& plan_;
  const proto::Cluster& cluster_;
  const plan::Survey& survey_;
  const int passes_;
  const std::vector<int> leads_;
  const int servers_;
  const double wire_bytes_;
  // By machine.
  std::map<std::string_view, int> threads_;
  // By part, by piece and by node.
  std::vector<Task> tasks_;
  std::vector<Journey> journeys_;
  std::vector<Clocks> clocks_;
  int bridges_ = 0;
  // By bridge and micro-batch.
  std::vector<double> arrivals_;
  std::map<std::pair<int, bool>, const plan::Link*> weight_links_;
  double bytes_sent_ = 0;
};

}  // namespace

const plan::Link& link_between(const plan::Survey& survey, int from, int to) {
  const auto& links = survey.nodes(from).links();
  if (const auto known = links.find(to); known != links.end()) return known->second;
  if (links.empty()) return plan::Link::default_instance();
  return std::ranges::min_element(links, {}, [](const auto& link) { return link.second.bytes_per_second(); })->second;
}

plan::Forecast Forecaster::forecast(const proto::Strategy& strategy) {
  plan::Plan plan = outline_plan(job_, graph_, data_, strategy);
  const std::vector<Group> groups = form_groups(plan);
  const Group slowest = std::ranges::max(groups, {}, [&](const Group& group) {
    double speed = 0;
    for (const int worker : group.workers)
      speed += 1 / seconds_for(survey_.nodes(worker).pace(), static_cast<double>(plan.batch_size()));
    return static_cast<double>(group.samples.size()) / speed;
  });
  wire_parts(graph_, {slowest}, plan);
  effort_ += plan.parts_size() * (1 + micro_batches(plan) / 16) + plan.nodes_size();

  Simulation simulation(graph_, plan, survey_);
  plan::Forecast forecast;
  const int turns = turn_count(plan.cluster());
  const double seconds = simulation.step_seconds() / turns;
  forecast.set_bytes_sent(simulation.bytes_sent() * strategy.groups() / turns);
  std::vector<double> needs = simulation.memory_needs(job_.cache() == proto::Cache::NONE);
  for (const Group& group : groups) {
    for (size_t position = 0; position < group.workers.size(); ++position)
      needs[group.workers[position]] = needs[slowest.workers[position]];
  }
  std::set<int> busy;
  for (const plan::Part& part : plan.parts()) busy.insert(part.worker());
  const auto fed = std::ranges::count_if(groups, [](const Group& group) { return !group.samples.empty(); });
  forecast.set_workers(static_cast<int>(std::ssize(busy) * fed));
  forecast.set_step_seconds(forecast.workers() > 1 ? kCostOfWavering * seconds : seconds);
  forecast.set_memory_load(memory_load(survey_, needs));
  return forecast;
}

}  // namespace weft
