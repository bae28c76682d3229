#include "worker/plan/division.h"

#include <cmath>
#include <numeric>
#include <unordered_map>

#include "common/groups.h"

namespace weft {
namespace {

// One for each weight, and perhaps empty. Weights that are all zero count as equal.
std::vector<Range> apportion(int64_t length, std::vector<double> weights) {
  if (std::ranges::max(weights) == 0) std::ranges::fill(weights, 1);
  std::partial_sum(weights.begin(), weights.end(), weights.begin());
  std::vector<Range> ranges;
  for (const double running : weights) {
    ranges.push_back(
        {ranges.empty() ? 0 : ranges.back().end, std::llround(running / weights.back() * static_cast<double>(length))});
  }
  return ranges;
}

std::vector<int> workers_of(const Division& division) {
  std::vector<int> workers(division.shares.size());
  std::ranges::transform(division.shares, workers.begin(), &Share::worker);
  return workers;
}

class Divider {
 public:
  Divider(const Graph& graph, const proto::Strategy& strategy, const Group& group) : graph_(graph), group_(group) {
    for (const proto::Strategy::Choice& choice : strategy.choices()) choices_[choice.layer()] = &choice;
  }

  std::vector<Division> divide_all() && {
    for (const GraphLayer& layer : graph_.layers) divisions_.push_back(choose(layer));
    follow_readers();
    return std::move(divisions_);
  }

 private:
  const proto::Strategy::Choice& choice_for(const GraphLayer& layer) const {
    const auto found = choices_.find(layer.name);
    return found == choices_.end() ? proto::Strategy::Choice::default_instance() : *found->second;
  }

  const Sharding* sharding_of(const GraphLayer& layer) const {
    const Sharding* requested = requested_sharding(layer);
    const proto::Strategy::Choice& choice = choice_for(layer);
    return requested == nullptr && choice.has_partition() ? find_sharding(layer, choice.partition()) : requested;
  }

  // Empty if nobody names any.
  std::vector<int> named_workers(const GraphLayer& layer) const {
    if (layer.workers_from == nullptr && requested_sharding(layer) != nullptr) return {};
    std::vector<int> workers;
    for (const int position :
         layer.workers_from != nullptr ? layer.workers_from->workers() : choice_for(layer).workers()) {
      if (position >= std::ssize(group_.workers)) {
        throw InputError(R"(layer "{}" names worker {}, for which the plan has no place)", layer.name, position);
      }
      workers.push_back(group_.workers[position]);
    }
    return workers;
  }

  bool is_free_to_follow(const GraphLayer& layer) const {
    return layer.parameters.empty() && sharding_of(layer) == nullptr && named_workers(layer).empty();
  }

  Division choose(const GraphLayer& layer) const {
    std::vector<int> workers = named_workers(layer);
    if (const int producer = std::ranges::max(layer.inputs); producer >= 0 && is_free_to_follow(layer)) {
      const Division& source = divisions_[producer];
      const std::vector<Sharding>& shardings = layer.definition.shardings;
      const auto same_cut = std::ranges::find(shardings, source.sharding->output, &Sharding::input);
      if (same_cut != shardings.end()) {
        Division same{&*same_cut, source.shares, source.samples};
        const int64_t size = graph_.output_of(producer).shape[same_cut->input];
        for (Share& share : same.shares) {
          if (same_cut->input > 0) share.range = source.cut(size, share);
        }
        return same;
      }
      workers = workers_of(source);
    }
    const Sharding* sharding = sharding_of(layer);
    if (sharding == nullptr) sharding = &layer.definition.shardings.front();
    int64_t length = sharding->input == 0 ? group_.samples.size() : sharding->length;
    if (length == 0) {
      length = sharding->input >= 0 ? graph_.output_of(layer.inputs.front()).shape[sharding->input]
                                    : layer.definition.output.shape[sharding->output];
    }
    return {sharding, group_.divide(length, workers.empty() ? group_.workers : workers), group_.samples};
  }

  // Every worker has the data, so whatever only prepares it is done where it is needed, and twice if need be.
  void follow_readers() {
    static const Sharding kRepeated{std::nullopt, Sharding::kWhole, Sharding::kWhole, {}};
    std::vector<std::vector<size_t>> readers(graph_.layers.size());
    std::vector<bool> prepares_data;
    for (const GraphLayer& layer : graph_.layers) {
      bool only_data = is_free_to_follow(layer);
      for (const int input : layer.inputs) {
        if (input < 0) continue;
        readers[input].push_back(prepares_data.size());
        only_data = only_data && prepares_data[input];
      }
      prepares_data.push_back(only_data);
    }
    for (size_t layer = readers.size(); layer-- > 0;) {
      if (!prepares_data[layer] || readers[layer].size() != 1) continue;
      const Division& reader = divisions_[readers[layer].front()];
      if (reader.sharding->input > 0) continue;
      divisions_[layer].shares = reader.shares;
      divisions_[layer].sharding =
          reader.sharding->input == 0 ? &graph_.layers[layer].definition.shardings.front() : &kRepeated;
    }
  }

  const Graph& graph_;
  const Group& group_;
  std::unordered_map<std::string_view, const proto::Strategy::Choice*> choices_;
  std::vector<Division> divisions_;
};

}  // namespace

std::vector<Share> Group::divide(int64_t length, const std::vector<int>& among) const {
  std::vector<double> weights;
  for (const int worker : among) weights.push_back(shares[std::ranges::find(workers, worker) - workers.begin()]);
  const std::vector<Range> ranges = apportion(length, weights);
  std::vector<Share> result;
  for (size_t i = 0; i < among.size(); ++i) {
    if (!ranges[i].empty()) result.push_back({among[i], ranges[i]});
  }
  return result;
}

Range Division::cut(int64_t size, const Share& share) const {
  const int64_t unit = size / shares.back().range.end;
  return {share.range.begin * unit, share.range.end * unit};
}

Box Division::box_of(const Shape& shape, int dim, const Share& share) const {
  Box box = whole_box(shape);
  box[0] = dim == 0 ? Range{samples.begin + share.range.begin, samples.begin + share.range.end} : samples;
  if (dim > 0) box[dim] = cut(shape[dim], share);
  return box;
}

std::vector<Group> form_groups(const plan::Plan& plan) {
  const proto::Strategy& strategy = plan.cluster().strategy();
  const std::vector<Range> parts =
      apportion(plan.micro_batch_size(), {strategy.group_shares().begin(), strategy.group_shares().end()});
  std::vector<Group> groups;
  for (auto first = strategy.workers().begin(); first != strategy.workers().end(); first += group_size(strategy)) {
    groups.push_back({{first, first + group_size(strategy)},
                      {strategy.shares().begin(), strategy.shares().end()},
                      is_synchronous(plan.cluster()) ? parts[groups.size()] : Range{0, plan.micro_batch_size()}});
  }
  return groups;
}

std::vector<Division> choose_divisions(const Graph& graph, const proto::Strategy& strategy, const Group& group) {
  return Divider(graph, strategy, group).divide_all();
}

}  // namespace weft
