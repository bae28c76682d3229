#include "worker/plan/search.h"

#include <cmath>
#include <numeric>
#include <set>

#include "common/groups.h"
#include "worker/plan/forecast.h"
#include "worker/plan/pace.h"
#include "worker/plan/planner.h"
#include "worker/plan/sketches.h"
#include "worker/plan/step_costs.h"

namespace weft {
namespace {

// In parts wired, of which about 300,000 take a second.
constexpr int64_t kEffortForSeeds = 120'000;
constexpr int64_t kEffortForEachClimb = 20'000;
constexpr size_t kClimbs = 4;
// Forecasts are not exact. A change must gain this much, and so must twice as many workers.
constexpr double kLeastGain = 1.01;
// Workers whose speeds differ by less than this are taken as equal, so that noise does not make shares unequal.
constexpr double kNoise = 1.2;
constexpr int kMostMicroBatches = 256;
// Exchanges grow with the square of a group.
constexpr int kMostForTensors = 8;
constexpr int kMostStages = 16;

struct Candidate {
  // Without its choices.
  proto::Strategy strategy;
  Sketch sketch;
  double score = INFINITY;
};

// "blocks.#.up" for every copy of a repeated layer.
std::string family_of(const std::string& name) {
  std::string family;
  for (const char c : name) {
    if (c < '0' || c > '9' || (!family.ends_with('.') && !family.ends_with('#')))
      family += c;
    else if (!family.ends_with('#'))
      family += '#';
  }
  return family;
}

class Search {
 public:
  Search(const proto::Job& job, const Graph& graph, const plan::DataShape& data, const plan::Survey& survey,
         const SearchSettings& settings)
      : cluster_(job.cluster()),
        graph_(graph),
        survey_(with_equal_paces(survey)),
        settings_(settings),
        forecaster_(job, graph, data, survey_) {
    std::map<std::string, std::vector<size_t>> families;
    for (size_t position = 0; position < graph.layers.size(); ++position) {
      const GraphLayer& layer = graph.layers[position];
      is_pinned_ = is_pinned_ || layer.workers_from != nullptr || requested_sharding(layer) != nullptr;
      if (requested_sharding(layer) == nullptr && (!layer.parameters.empty() || layer.definition.loss))
        families[family_of(layer.name)].push_back(position);
    }
    for (auto& [name, layers] : families) families_.push_back(std::move(layers));
    // The largest weights matter most, if the effort runs out.
    std::ranges::stable_sort(families_, std::greater(), [&](const std::vector<size_t>& layers) {
      return weights_of(layers.front()) * static_cast<double>(layers.size());
    });
  }

  proto::Strategy run() {
    for (const proto::Strategy& team : teams()) sow(team);
    std::ranges::stable_sort(seeds_, {}, &Candidate::score);
    // One of each shape, since neighbours would climb to the same place.
    std::set<std::pair<int, int>> shapes;
    Candidate best = seeds_.front();
    for (Candidate& seed : seeds_) {
      if (shapes.size() == kClimbs ||
          !shapes.emplace(seed.strategy.workers_size(), seed.strategy.micro_batches()).second)
        continue;
      climb(seed);
      if (seed.score < best.score) best = seed;
    }
    return simplified(strategy_of(best));
  }

 private:
  plan::Survey with_equal_paces(plan::Survey survey) const {
    const auto time_of = [&](int worker) {
      return seconds_for(survey.nodes(worker).pace(), static_cast<double>(graph_.batch_size));
    };
    for (int worker = 1; worker < cluster_.workers(); ++worker) {
      for (int like = 0; like < worker; ++like) {
        if (time_of(like) > kNoise * time_of(worker) || time_of(worker) > kNoise * time_of(like)) continue;
        *survey.mutable_nodes(worker)->mutable_pace() = survey.nodes(like).pace();
        break;
      }
    }
    return survey;
  }

  double speed_of(int worker) const {
    return 1 / seconds_for(survey_.nodes(worker).pace(), static_cast<double>(graph_.batch_size));
  }

  double weights_of(size_t layer) const {
    double weights = 0;
    for (const ParameterSpec& spec : graph_.layers[layer].definition.parameters)
      weights += static_cast<double>(element_count(spec.shape));
    return weights;
  }

  // The most useful first: by the time to compute a step and, to the nearest factor of two, to send the model.
  std::vector<int> ranked_workers() const {
    double bytes = 0;
    for (size_t layer = 0; layer < graph_.layers.size(); ++layer) bytes += weights_of(layer) * sizeof(float);
    std::vector<double> fastest(cluster_.workers(), 1);
    for (int worker = 0; worker < cluster_.workers(); ++worker) {
      for (const auto& [peer, link] : survey_.nodes(worker).links())
        fastest[worker] = std::max(fastest[worker], link.bytes_per_second());
    }
    const double best = std::ranges::max(fastest);
    std::vector<int> workers(cluster_.workers());
    std::ranges::iota(workers, 0);
    std::ranges::stable_sort(workers, {}, [&](int worker) {
      return 1 / speed_of(worker) + bytes / best * std::floor(best / fastest[worker]);
    });
    return workers;
  }

  // Who takes part, and in what groups. The whole cluster comes first.
  std::vector<proto::Strategy> teams() const {
    const proto::Strategy plain = plain_strategy(cluster_);
    const std::vector<int> everyone(plain.workers().begin(), plain.workers().end());
    if (is_pinned_) return {team_of(everyone, plain.groups())};
    const bool groups_are_set = cluster_.has_groups() || !is_synchronous(cluster_);
    const int most = groups_are_set ? group_size(cluster_) : cluster_.workers();
    std::set<int, std::greater<>> counts{most, std::max(most - 1, 1)};
    for (int count = 1; count < most; count *= 2) counts.insert(count);
    std::vector<int> ranked = ranked_workers();
    if (groups_are_set) std::erase_if(ranked, [&](int worker) { return worker >= plain.workers_size(); });
    std::vector<proto::Strategy> teams;
    for (const int count : counts) {
      const std::vector<int> chosen(ranked.begin(), ranked.begin() + (groups_are_set ? count * plain.groups() : count));
      if (groups_are_set) teams.push_back(team_of(chosen, plain.groups()));
      for (int size = 1; !groups_are_set && size <= std::min(count, kMostStages); ++size) {
        // A few workers are all simulated; of many, one stands for the others.
        if (count % size == 0 && (size > 1 || count == 1 || count > 4)) teams.push_back(team_of(chosen, count / size));
      }
    }
    return teams;
  }

  proto::Strategy team_of(const std::vector<int>& workers, int groups) const {
    proto::Strategy team = plain_strategy(cluster_);
    team.set_chunk_size(chunk_size_for(workers));
    if (!cluster_.shares().empty()) return team;
    team.mutable_workers()->Assign(workers.begin(), workers.end());
    team.set_groups(groups);
    const int size = group_size(team);
    std::vector<double> shares(size);
    std::vector<double> group_shares(groups);
    for (int index = 0; index < team.workers_size(); ++index) {
      const double speed = speed_of(workers[index]) / speed_of(workers.front());
      shares[index % size] += speed / groups;
      group_shares[index / size] += speed / size;
    }
    team.mutable_shares()->Assign(shares.begin(), shares.end());
    team.mutable_group_shares()->Assign(group_shares.begin(), group_shares.end());
    return team;
  }

  // A few milliseconds' worth, so that a slow link starts early. A power of two seldom changes with noise.
  int64_t chunk_size_for(const std::vector<int>& workers) const {
    constexpr double kSecondsForAChunk = 4e-3;
    const double numbers =
        link_between(survey_, workers.front(), workers.back()).bytes_per_second() * kSecondsForAChunk / sizeof(float);
    int64_t size = proto::Strategy().chunk_size();
    while (size > (1 << 14) && numbers > 0 && static_cast<double>(size) > numbers) size /= 2;
    return size;
  }

  void sow(const proto::Strategy& team) {
    const auto add = [&](Sketch sketch, int micro_batches = 1) {
      if (!seeds_.empty() && forecaster_.effort() > kEffortForSeeds && group_size(team) > 1) return;
      Candidate& seed = seeds_.emplace_back(team, std::move(sketch));
      if (!cluster_.has_micro_batches()) seed.strategy.set_micro_batches(micro_batches);
      judge(seed);
      Candidate spare = seed;
      if (!toggle_servers(spare)) return;
      judge(spare);
      seeds_.push_back(std::move(spare));
    };
    add(Sketch(graph_.layers.size()));
    const int size = group_size(team);
    if (size == 1 || size > kMostStages) return;
    if (size <= kMostForTensors) {
      std::vector<Sketch> sketches{Sketch(graph_.layers.size())};
      for (const Sketch& sketch :
           {sketch_tensor_parallel(graph_, proto::Partition::OUTPUT, true),
            sketch_tensor_parallel(graph_, proto::Partition::INPUT, true),
            sketch_tensor_parallel(graph_, proto::Partition::OUTPUT, false), sketch_lone_tail(graph_)}) {
        if (!std::ranges::contains(sketches, sketch)) add(sketches.emplace_back(sketch));
      }
      // The other workers then go on while the first one runs the tail.
      if (sketches.back() == sketch_lone_tail(graph_) && graph_.batch_size > 1) add(sketches.back(), 2);
    }
    const int first = team.workers(0);
    std::vector<double> times;
    std::vector<double> weights;
    for (size_t layer = 0; layer < graph_.layers.size(); ++layer) {
      times.push_back(seconds_for(survey_.nodes(first).pace().layers(static_cast<int>(layer)),
                                  static_cast<double>(graph_.batch_size)));
      weights.push_back(weights_of(layer));
    }
    const std::vector<double> shares(team.shares().begin(), team.shares().end());
    const double per_number = static_cast<double>(graph_.batch_size * sizeof(float)) /
                              link_between(survey_, first, team.workers(1)).bytes_per_second();
    const int samples = static_cast<int>(graph_.batch_size / (is_synchronous(cluster_) ? team.groups() : 1));
    add(sketch_pipeline(graph_, times, shares, per_number), std::clamp(samples, 1, 4 * size));
    // For a model that no worker can hold.
    if (seeds_.front().score >= kOverflow) add(sketch_pipeline(graph_, weights, std::vector<double>(size, 1), 0));
  }

  bool toggle_servers(Candidate& candidate) const {
    candidate.strategy.set_spares_servers(!candidate.strategy.spares_servers());
    return settings_.may_spare_servers;
  }

  // Takes every change that helps, until none does.
  void climb(Candidate& best) {
    const int64_t limit = forecaster_.effort() + kEffortForEachClimb;
    bool has_improved = true;
    const auto attempt = [&](const auto& change) {
      Candidate next = best;
      if (forecaster_.effort() > limit || !change(next)) return false;
      judge(next);
      if (next.score * (next.score < kOverflow ? kLeastGain : 1) >= best.score) return false;
      best = std::move(next);
      return has_improved = true;
    };
    while (std::exchange(has_improved, false)) {
      for (const double factor : {2.0, 0.5, 4.0}) {
        while (attempt([&](Candidate& next) { return scale_micro_batches(next, factor); })) {
        }
      }
      attempt([&](Candidate& next) { return toggle_servers(next); });
      const int size = group_size(best.strategy);
      if (size == 1) continue;
      for (int position = 0; cluster_.shares().empty() && size <= kMostForTensors && position < size; ++position) {
        for (const double factor : {1.3, 1.08}) {
          while (
              attempt([&](Candidate& next) { return (next.strategy.mutable_shares()->at(position) *= factor) > 0; })) {
          }
        }
      }
      for (size_t cut = 1; cut < graph_.layers.size(); ++cut) {
        for (const int by : {1, -1, 2, -2, 4, -4})
          attempt([&](Candidate& next) { return move_cut(next.sketch, cut, by); });
      }
      for (const std::vector<size_t>& family : families_) {
        for (const Placing& placing : placings_for(graph_.layers[family.front()], size)) {
          attempt([&](Candidate& next) {
            for (const size_t layer : family) next.sketch[layer] = placing;
            return next.sketch != best.sketch;
          });
        }
      }
    }
  }

  bool scale_micro_batches(Candidate& candidate, double factor) const {
    const auto count = static_cast<int>(candidate.strategy.micro_batches() * factor);
    candidate.strategy.set_micro_batches(count);
    return !cluster_.has_micro_batches() && count >= 1 &&
           count <= std::min<int64_t>(graph_.batch_size, kMostMicroBatches);
  }

  // If a stage begins or ends before layer `cut`, the side that grows takes over `by` layers.
  static bool move_cut(Sketch& sketch, size_t cut, int by) {
    const auto end = static_cast<int64_t>(cut) + by;
    if (sketch[cut - 1].position == sketch[cut].position || end < 0 || end > std::ssize(sketch)) return false;
    const Placing grown{.position = sketch[by > 0 ? cut - 1 : cut].position};
    std::fill(sketch.begin() + std::min<int64_t>(cut, end), sketch.begin() + std::max<int64_t>(cut, end), grown);
    return true;
  }

  static std::vector<Placing> placings_for(const GraphLayer& layer, int group_size) {
    std::vector<Placing> placings{{}};
    for (const auto partition : {proto::Partition::OUTPUT, proto::Partition::INPUT}) {
      if (group_size <= kMostForTensors && find_sharding(layer, partition) != nullptr) placings.push_back({partition});
    }
    if (layer.definition.loss) placings.push_back({proto::Partition::BATCH});
    for (int position = 0; layer.workers_from == nullptr && position < std::min(group_size, 4); ++position)
      placings.push_back({.position = position});
    return placings;
  }

  proto::Strategy strategy_of(const Candidate& candidate) const {
    proto::Strategy strategy = candidate.strategy;
    for (size_t layer = 0; layer < candidate.sketch.size(); ++layer) {
      const auto& [partition, position] = candidate.sketch[layer];
      if (!partition && !position) continue;
      proto::Strategy::Choice& choice = *strategy.add_choices();
      choice.set_layer(graph_.layers[layer].name);
      if (partition) choice.set_partition(*partition);
      if (position) choice.add_workers(*position);
    }
    return strategy;
  }

  // Groups of one worker are a split by batch.
  proto::Strategy simplified(proto::Strategy strategy) const {
    if (group_size(strategy) > 1 || cluster_.has_groups() || !is_synchronous(cluster_)) return strategy;
    strategy.set_groups(1);
    strategy.mutable_shares()->Swap(strategy.mutable_group_shares());
    return strategy;
  }

  void judge(Candidate& candidate) {
    try {
      const plan::Forecast forecast = forecaster_.forecast(strategy_of(candidate));
      // A smaller team does the same, and says whom it leaves out.
      if (!is_pinned_ && forecast.workers() < candidate.strategy.workers_size()) {
        candidate.score = INFINITY;
        return;
      }
      candidate.score = forecast.memory_load() > settings_.memory_load
                            ? kOverflow * (1 + forecast.memory_load())
                            : forecast.step_seconds() * std::pow(kLeastGain, std::log2(forecast.workers()));
    } catch (const InputError&) {
      // It would change batch norm's statistics, or cut a shared weight in two ways.
      candidate.score = INFINITY;
    }
  }

  // Above any step's seconds.
  static constexpr double kOverflow = 1e12;

  const proto::Cluster& cluster_;
  const Graph& graph_;
  const plan::Survey survey_;
  const SearchSettings settings_;
  Forecaster forecaster_;
  // The job says what some workers do, so all keep their places.
  bool is_pinned_ = !cluster_.shares().empty();
  // Layers that are placed alike.
  std::vector<std::vector<size_t>> families_;
  std::vector<Candidate> seeds_;
};

}  // namespace

proto::Strategy search_strategy(const proto::Job& job, const Graph& graph, const plan::DataShape& data,
                                const plan::Survey& survey, const SearchSettings& settings) {
  return Search(job, graph, data, survey, settings).run();
}

}  // namespace weft
