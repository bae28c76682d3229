#include "worker/plan/forecast.h"

#include <set>

#include "common/plan_queries.h"
#include "worker/plan/memory.h"
#include "worker/plan/pace.h"
#include "worker/plan/planner.h"
#include "worker/plan/step_costs.h"
#include "worker/plan/wiring.h"

namespace weft {
namespace {

constexpr double kSecondsBetweenSteps = 1e-5;
// Each worker's speed wavers, and those that wait for each other move at the pace of whichever is slowest just then.
constexpr double kCostOfWavering = 1.08;

// When a node, or the servers together, will next be free to compute, to send and to receive.
struct Clocks {
  double now = 0, out = 0, in = 0;
  // A step ends only once all that it sent over Bridges has been taken.
  double credits_back = 0;
  // Only the senders of one exchange are taken to compete for a receiver.
  int exchange = -1;
};

// When a piece's gradients have all reached its owners, and when its new weights are back.
struct Timetable {
  double gradients_there = 0, weights_back = 0;
};

// Plays steps against the clocks.
class Simulation {
 public:
  Simulation(const plan::Plan& plan, const plan::Survey& survey, const StepCosts& costs)
      : plan_(plan),
        cluster_(plan.cluster()),
        survey_(survey),
        costs_(costs),
        passes_(static_cast<int>(micro_batches(plan))),
        clocks_(plan.nodes_size()),
        timetables_(plan.pieces_size()) {}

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

 private:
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
    const double head_start = link.burst_bytes() / link.bytes_per_second();
    sender.out = std::max(sender.out, sender.now - head_start) + bytes / link.bytes_per_second();
    sender.now += work_for(link, bytes, messages);
    return std::max(sender.out, sender.now) + link.latency();
  }

  // The work may be done while waiting.
  static void receive(Clocks& receiver, const plan::Link& link, double bytes, double messages, double arrival) {
    receiver.now = std::max(receiver.now + work_for(link, bytes, messages), arrival);
  }

  void run_step() {
    arrivals_.assign(static_cast<size_t>(costs_.bridges) * passes_, 0);
    for (Clocks& clocks : clocks_) clocks.now += kSecondsBetweenSteps;
    const int rounds = passes_ + std::ranges::max(costs_.leads);
    for (int round = 0; round < rounds; ++round) {
      for (int index = 0; round < passes_ && index < plan_.parts_size(); ++index) run_part(index, round, false);
      for (int index = plan_.parts_size(); index-- > 0;) {
        const int pass = round - costs_.leads[plan_.parts(index).worker()];
        if (pass >= 0 && pass < passes_) run_part(index, pass, true);
      }
    }
    for (int piece = 0; piece < plan_.pieces_size(); ++piece) {
      if (costs_.journeys[piece].travels && !costs_.journeys[piece].on_servers) update_on_workers(piece);
    }
    for (Clocks& clocks : clocks_) clocks.now = std::max(clocks.now, clocks.credits_back);
  }

  void run_part(int index, int pass, bool backward) {
    const plan::Part& part = plan_.parts(index);
    const Task& task = costs_.tasks[index];
    Clocks& clocks = clocks_[part.worker()];
    if (task.link != nullptr) {
      if (!backward || task.has_gradient) cross_bridge(part, task, pass, backward);
      return;
    }
    if (!backward && pass == 0) {
      for (const int piece : task.completes) take_weights(piece, part.worker());
    }
    if (backward && task.first_of_exchange >= 0 && !part.outputs().empty())
      exchange_statistics(task.first_of_exchange, index);
    clocks.now += backward ? task.backward + (pass > 0 ? task.accumulation : 0) : task.forward;
    if (!backward && task.first_of_exchange >= 0) exchange_statistics(task.first_of_exchange, index);
    if (!backward || pass + 1 < passes_) return;
    for (const int piece : task.completes) hand_in(piece, part.worker());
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

  void take_weights(int index, int worker) {
    const Journey& piece = costs_.journeys[index];
    if (!piece.travels) return;
    receive(clocks_[worker], link_for_weights(worker, piece.on_servers), piece.weight_bytes,
            messages_for(piece.weight_bytes), timetables_[index].weights_back);
  }

  void hand_in(int index, int worker) {
    const Journey& piece = costs_.journeys[index];
    Timetable& times = timetables_[index];
    Clocks& clocks = clocks_[worker];
    if (!piece.travels) {
      const bool is_fused = passes_ == 1 && !plan_.updater().has_clip_norm();
      clocks.now += costs_.seconds_to_update(worker, piece.numbers, 2) - (is_fused ? piece.saving : 0);
      return;
    }
    const plan::Link& link = link_for_weights(worker, piece.on_servers);
    times.gradients_there =
        std::max(times.gradients_there, send(clocks, link, piece.gradient_bytes, messages_for(piece.gradient_bytes)));
    if (piece.on_servers) serve(index, worker, link);
  }

  // Every group's gradients and weights cross the servers' links.
  void serve(int index, int worker, const plan::Link& link) {
    const Journey& piece = costs_.journeys[index];
    Timetable& times = timetables_[index];
    Clocks& servers = clocks_.back();
    const double load = 1.0 * cluster_.strategy().groups() / costs_.servers;
    const double bytes = load * (piece.gradient_bytes + piece.weight_bytes);
    servers.in = std::max(servers.in + load * piece.gradient_bytes / link.bytes_per_second(), times.gradients_there);
    servers.now = std::max(servers.now + work_for(link, bytes, messages_for(bytes)), servers.in) +
                  load * costs_.seconds_to_update(worker, piece.numbers / piece.user_count, piece.user_count);
    // The first chunks start back while the last are still coming.
    servers.out = std::max(servers.out + load * piece.weight_bytes / link.bytes_per_second(), servers.now);
    times.weights_back = servers.out + link.latency();
    bytes_sent_ += piece.weight_bytes;
  }

  void update_on_workers(int index) {
    const Journey& piece = costs_.journeys[index];
    Timetable& times = timetables_[index];
    for (const int worker : piece.users) {
      Clocks& clocks = clocks_[worker];
      const plan::Link& link = link_for_weights(worker, false);
      receive(clocks, link, piece.gradient_bytes, messages_for(piece.gradient_bytes), times.gradients_there);
      // Its first chunks leave while it updates the rest.
      times.weights_back =
          std::max(times.weights_back, send(clocks, link, piece.weight_bytes, messages_for(piece.weight_bytes)));
      clocks.now += costs_.seconds_to_update(worker, piece.numbers / piece.user_count, piece.user_count);
      times.weights_back = std::max(times.weights_back, clocks.now + link.latency());
    }
  }

  const plan::Plan& plan_;
  const proto::Cluster& cluster_;
  const plan::Survey& survey_;
  const StepCosts& costs_;
  const int passes_;
  // By node and by piece.
  std::vector<Clocks> clocks_;
  std::vector<Timetable> timetables_;
  // By bridge and micro-batch.
  std::vector<double> arrivals_;
  std::map<std::pair<int, bool>, const plan::Link*> weight_links_;
  double bytes_sent_ = 0;
};

}  // namespace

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

  const StepCosts costs(graph_, plan, survey_);
  Simulation simulation(plan, survey_, costs);
  plan::Forecast forecast;
  const int turns = turn_count(plan.cluster());
  const double seconds = simulation.step_seconds() / turns;
  forecast.set_bytes_sent(simulation.bytes_sent() * strategy.groups() / turns);
  std::vector<double> needs = costs.memory_needs(job_.cache() == proto::Cache::NONE);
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
