#include "worker/plan/wiring.h"

#include <deque>
#include <map>
#include <numeric>

#include "common/plan_queries.h"

namespace weft {
namespace {

constexpr int kMostParts = 500'000;

// One of the plan's values, and where it is.
struct Fragment {
  int worker;
  Box box;
  int value;
};

// A whole tensor, as fragments. `dim` is the dimension that is cut, or Sharding::kWhole or Sharding::kPartial.
struct Placement {
  int dim;
  std::vector<Fragment> fragments;
};

// The readers of an output that need it placed alike. It travels once for them all.
struct Demand {
  std::vector<std::pair<int, Box>> places;
  size_t readers = 0;
  Placement offered;
  // Once it has arrived, one for each read still to come.
  std::deque<Placement> copies;
};

class Wiring {
 public:
  Wiring(const Graph& graph, plan::Plan& plan) : graph_(graph), plan_(plan) {}

  // `parameters` has the one that this group uses for each of the graph's.
  void add_group(const Group& group, const std::vector<int>& parameters) {
    group_ = &group;
    parameters_ = &parameters;
    const std::vector<Division> divisions = choose_divisions(graph_, plan_.cluster().strategy(), group);
    demands_.assign(divisions.size(), {});
    for (size_t position = 0; position < divisions.size(); ++position) {
      const GraphLayer& layer = graph_.layers[position];
      for (const int source : layer.inputs) {
        if (source >= 0) ++demand_for(source, divisions[position]).readers;
      }
    }
    for (size_t position = 0; position < divisions.size(); ++position)
      add_layer(static_cast<int>(position), divisions[position]);
  }

 private:
  Demand& demand_for(int source, const Division& reader) {
    std::vector<std::pair<int, Box>> places;
    for (const Share& share : reader.shares) {
      places.emplace_back(share.worker, reader.box_of(graph_.output_of(source).shape, reader.sharding->input, share));
    }
    std::vector<Demand>& demands = demands_[source];
    const auto found = std::ranges::find(demands, places, &Demand::places);
    return found != demands.end() ? *found : demands.emplace_back(std::move(places));
  }

  void add_layer(int position, const Division& division) {
    layer_ = position;
    const GraphLayer& layer = graph_.layers[position];
    std::vector<Placement> inputs;
    inputs.reserve(layer.inputs.size());
    for (size_t i = 0; i < layer.inputs.size(); ++i) inputs.push_back(bring(i, division));
    source_ = position;
    ids_ = layer.gives_ids;
    Placement output{division.sharding->output, {}};
    for (size_t i = 0; i < division.shares.size(); ++i) {
      const Share& share = division.shares[i];
      plan::Part& part = add_part(share.worker);
      part.mutable_compute();
      for (const Placement& input : inputs) part.add_inputs(input.fragments[i].value);
      for (size_t at = 0; at < layer.parameters.size(); ++at) part.add_pieces(piece_for(at, division, i));
      if (!layer.definition.loss) {
        output.fragments.push_back(add_output(part, division.box_of(source_shape(), output.dim, share)));
      } else if (!std::ranges::contains(plan_.reporters(), share.worker)) {
        plan_.add_reporters(share.worker);
      }
    }
    if (layer.definition.loss) return;
    std::deque<Placement> copies = split(output, demands_[position].size());
    for (size_t i = 0; i < copies.size(); ++i) demands_[position][i].offered = std::move(copies[i]);
  }

  plan::Part& add_part(int worker) {
    if (plan_.parts_size() == kMostParts) {
      throw InputError(
          "the plan has more than {} parts, counting each layer and connection on each worker; use fewer "
          "workers, layers or changes of partition",
          kMostParts);
    }
    plan::Part& part = *plan_.add_parts();
    part.set_worker(worker);
    part.set_layer(layer_);
    if (exchange_) part.set_exchange(*exchange_);
    return part;
  }

  // A new value that holds a box of source_'s output.
  Fragment add_output(plan::Part& part, const Box& box) {
    part.add_outputs(plan_.values_size());
    plan::Value& value = *plan_.add_values();
    *value.mutable_box() = to_proto(box);
    value.set_channels_last(graph_.output_of(source_).layout == Layout::kChannelsLast);
    value.set_has_gradient(source_ >= 0 && graph_.layers[source_].has_gradient);
    if (ids_) value.set_ids(true);
    return {part.worker(), box, plan_.values_size() - 1};
  }

  const Shape& source_shape() const { return graph_.output_of(source_).shape; }

  // The piece of the layer's parameter that a share of the division uses, or -1.
  int piece_for(size_t index, const Division& division, size_t share) {
    const GraphLayer& layer = graph_.layers[layer_];
    const int position = (*parameters_)[layer.parameters[index]];
    const Shape space = piece_space(plan_.parameters(position));
    Box box = whole_box(space);
    bool conflicts = false;
    if (is_carried(plan_.parameters(position))) {
      box[1] = division.box_of({0}, 0, division.shares[share])[0];
    } else if (const int dim = division.sharding->parameters[index]; dim == Sharding::kFirstPart && share > 0) {
      return -1;
    } else if (dim >= 0 && division.shares.size() > 1) {
      conflicts = layer.definition.parameters[index].seen_as() != space;
      if (!conflicts) box[dim] = division.cut(space[dim], division.shares[share]);
    }
    for (const int piece : pieces_of_[position]) {
      const Box other = to_box(plan_.pieces(piece).box());
      if (other == box && !conflicts) return piece;
      conflicts = conflicts || element_count(shape_of(intersect(other, box))) > 0;
    }
    if (conflicts) {
      throw InputError(
          R"(layer "{}" would cut the shared weight {} differently from an earlier layer; partition both by BATCH, or so that they cut it alike)",
          layer.name, plan_.parameters(position).name());
    }
    pieces_of_[position].push_back(plan_.pieces_size());
    plan::Piece& piece = *plan_.add_pieces();
    piece.set_parameter(position);
    *piece.mutable_box() = to_proto(box);
    return plan_.pieces_size() - 1;
  }

  // Gives each reader values of its own, so that every gradient has one writer.
  std::deque<Placement> split(const Placement& placement, size_t readers) {
    std::deque<Placement> copies(readers, {placement.dim, {}});
    for (const Fragment& fragment : placement.fragments) {
      const std::vector<Fragment> parts = cut(fragment, std::vector<Box>(readers, fragment.box), Sharding::kWhole);
      for (size_t i = 0; i < readers; ++i) copies[i].fragments.push_back(parts[i]);
    }
    return copies;
  }

  // Places one of the layer's inputs as the division needs it, with one fragment for each share.
  Placement bring(size_t input, const Division& division) {
    const GraphLayer& layer = graph_.layers[layer_];
    const int source = source_ = layer.inputs[input];
    ids_ = layer.takes_ids(input);
    const int dim =
        layer.is_side_input(input) && division.sharding->input != 0 ? Sharding::kWhole : division.sharding->input;
    if (source < 0) return read_data(dim, division);
    Demand& demand = demand_for(source, division);
    if (demand.copies.empty()) {
      exchange_ = exchanges_++;
      demand.copies = split(deliver(std::move(demand.offered), dim, division), demand.readers);
      exchange_.reset();
    }
    Placement copy = std::move(demand.copies.front());
    demand.copies.pop_front();
    return copy;
  }

  Placement deliver(Placement have, int dim, const Division& division) {
    // It was repeated for this very reader.
    if (have.dim == Sharding::kWhole) return have;
    // Summing everything on every worker would send workers^2 tensors. So each sums a slice, and then they gather.
    if (have.dim == Sharding::kPartial && dim == Sharding::kWhole && have.fragments.size() > 1 &&
        division.shares.size() > 1) {
      std::vector<int> workers(have.fragments.size());
      std::ranges::transform(have.fragments, workers.begin(), &Fragment::worker);
      have = exchange(have, 0, {nullptr, group_->divide(group_->samples.size(), workers), group_->samples});
    }
    return exchange(have, dim, division);
  }

  // Every worker reads the data itself.
  Placement read_data(int dim, const Division& division) {
    Placement placement{dim, {}};
    for (const Share& share : division.shares) {
      plan::Part& part = add_part(share.worker);
      part.set_read(field_source(source_));
      placement.fragments.push_back(add_output(part, division.box_of(source_shape(), dim, share)));
    }
    return placement;
  }

  // Each holder cuts out what each taker wants of its fragment and sends it; each taker joins or adds what it gets.
  // All the sending comes first, so that no transfer waits for another.
  Placement exchange(const Placement& have, int dim, const Division& division) {
    const std::vector<Share>& takers = division.shares;
    std::vector<Box> wanted;
    wanted.reserve(takers.size());
    for (const Share& taker : takers) wanted.push_back(division.box_of(source_shape(), dim, taker));

    struct Parcel {
      Fragment fragment;
      std::optional<int> bridge;
    };
    std::vector<std::vector<Parcel>> parcels(takers.size());
    for (const Fragment& fragment : have.fragments) {
      std::vector<size_t> receivers;
      std::vector<Box> boxes;
      for (size_t taker = 0; taker < takers.size(); ++taker) {
        Box shared = intersect(fragment.box, wanted[taker]);
        if (element_count(shape_of(shared)) == 0) continue;
        receivers.push_back(taker);
        boxes.push_back(std::move(shared));
      }
      const std::vector<Fragment> cuts = cut(fragment, boxes, dim);
      for (size_t i = 0; i < cuts.size(); ++i) {
        parcels[receivers[i]].push_back({cuts[i], send(cuts[i], takers[receivers[i]].worker)});
      }
    }

    Placement result{dim, {}};
    for (size_t taker = 0; taker < takers.size(); ++taker) {
      std::vector<Fragment> arrived;
      for (const auto& [fragment, bridge] : parcels[taker]) {
        arrived.push_back(bridge ? receive(fragment, *bridge, takers[taker].worker) : fragment);
      }
      result.fragments.push_back(combine(arrived, wanted[taker], have.dim));
    }
    return result;
  }

  // A Slice along `dim`, or a Split if that is Sharding::kWhole.
  std::vector<Fragment> cut(const Fragment& fragment, const std::vector<Box>& boxes, int dim) {
    if (boxes.size() == 1) return {fragment};
    plan::Part& part = add_part(fragment.worker);
    dim == Sharding::kWhole ? void(part.mutable_split()) : part.set_slice(dim);
    part.add_inputs(fragment.value);
    std::vector<Fragment> cuts;
    cuts.reserve(boxes.size());
    for (const Box& box : boxes) cuts.push_back(add_output(part, box));
    return cuts;
  }

  // A Concat along `dim`, or an add if that is Sharding::kPartial.
  Fragment combine(const std::vector<Fragment>& fragments, const Box& box, int dim) {
    if (fragments.size() == 1) return fragments.front();
    plan::Part& part = add_part(fragments.front().worker);
    dim == Sharding::kPartial ? void(part.mutable_add()) : part.set_concat(dim);
    for (const Fragment& fragment : fragments) part.add_inputs(fragment.value);
    return add_output(part, box);
  }

  // Returns the Bridge, unless the fragment is on that worker already.
  std::optional<int> send(const Fragment& fragment, int to) {
    if (fragment.worker == to) return std::nullopt;
    plan::Part& part = add_part(fragment.worker);
    part.add_inputs(fragment.value);
    part.mutable_bridge_source()->set_id(bridges_);
    part.mutable_bridge_source()->set_peer(to);
    return bridges_++;
  }

  Fragment receive(const Fragment& sent, int bridge, int worker) {
    plan::Part& part = add_part(worker);
    part.mutable_bridge_destination()->set_id(bridge);
    part.mutable_bridge_destination()->set_peer(sent.worker);
    return add_output(part, sent.box);
  }

  const Graph& graph_;
  plan::Plan& plan_;
  const Group* group_ = nullptr;
  const std::vector<int>* parameters_ = nullptr;
  // By layer.
  std::vector<std::vector<Demand>> demands_;
  int bridges_ = 0;
  int exchanges_ = 0;

  // The layer being added, the layer whose output is being handled, and the exchange under way.
  int layer_ = 0;
  int source_ = 0;
  std::optional<int> exchange_;
  // Whether that output is ids.
  bool ids_ = false;
  // By parameter.
  std::map<int, std::vector<int>> pieces_of_;
};

}  // namespace

void wire_parts(const Graph& graph, const std::vector<Group>& groups, plan::Plan& plan) {
  Wiring wiring(graph, plan);
  std::vector<int> parameters(graph.parameters.size());
  std::ranges::iota(parameters, 0);
  for (const Group& group : groups) {
    for (int index = 0; index < plan.parameters_size(); ++index) {
      const plan::Parameter& parameter = plan.parameters(index);
      if (parameter.has_original() && parameter.treatment().group() == &group - groups.data())
        parameters[parameter.original()] = index;
    }
    if (!group.samples.empty()) wiring.add_group(group, parameters);
  }
}

}  // namespace weft
