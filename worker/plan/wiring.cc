#include "worker/plan/wiring.h"

#include <deque>
#include <map>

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

class Wiring {
 public:
  Wiring(const Graph& graph, const proto::Cluster& cluster, plan::Plan& plan)
      : graph_(graph), cluster_(cluster), plan_(plan), readers_(graph.layers.size()), outputs_(graph.layers.size()) {
    for (const GraphLayer& layer : graph.layers) {
      for (const int input : layer.inputs) {
        if (input >= 0) ++readers_[input];
      }
    }
  }

  void add_layer(int position, const Division& division) {
    layer_ = position;
    const GraphLayer& layer = graph_.layers[position];
    std::vector<Placement> inputs;
    inputs.reserve(layer.inputs.size());
    for (const int source : layer.inputs) inputs.push_back(bring(source, division));

    source_ = position;
    const int first_parameter = add_parameters(layer);
    Placement output{division.sharding->output, {}};
    for (size_t i = 0; i < division.shares.size(); ++i) {
      const Share& share = division.shares[i];
      plan::Part& part = add_part(share.worker);
      part.mutable_compute();
      for (const Placement& input : inputs) part.add_inputs(input.fragments[i].value);
      add_pieces(part, first_parameter, division, i);
      if (!layer.definition.loss) {
        output.fragments.push_back(add_output(part, box_of(layer.definition.output.shape, output.dim, share)));
      } else if (std::ranges::count(plan_.reporters(), share.worker) == 0) {
        plan_.add_reporters(share.worker);
      }
    }
    if (!layer.definition.loss) hand_to_readers(output);
  }

 private:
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
    return {part.worker(), box, plan_.values_size() - 1};
  }

  // Returns the first's position in the plan.
  int add_parameters(const GraphLayer& layer) {
    const int first = plan_.parameters_size();
    for (const ParameterSpec& spec : layer.definition.parameters) {
      plan::Parameter& parameter = *plan_.add_parameters();
      parameter.set_name(layer.name + "." + spec.name);
      parameter.mutable_shape()->Assign(spec.shape.begin(), spec.shape.end());
      parameter.set_init_bound(spec.init_bound);
    }
    whole_pieces_.clear();
    return first;
  }

  void add_pieces(plan::Part& part, int first_parameter, const Division& division, size_t share) {
    for (int parameter = first_parameter; parameter < plan_.parameters_size(); ++parameter) {
      const int dim = division.sharding->parameters[parameter - first_parameter];
      if (dim < 0 && share > 0) {
        part.add_pieces(dim == Sharding::kWhole ? whole_pieces_.at(parameter) : -1);
        continue;
      }
      whole_pieces_[parameter] = plan_.pieces_size();
      part.add_pieces(plan_.pieces_size());
      plan::Piece& piece = *plan_.add_pieces();
      piece.set_parameter(parameter);
      *piece.mutable_box() =
          to_proto(box_of(to_shape(plan_.parameters(parameter).shape()), dim, division.shares[share]));
    }
  }

  // Gives each reader values of its own, so that every gradient has one writer.
  void hand_to_readers(const Placement& output) {
    std::deque<Placement>& copies = outputs_[layer_];
    copies.assign(readers_[layer_], {output.dim, {}});
    for (const Fragment& fragment : output.fragments) {
      const std::vector<Fragment> split =
          cut(fragment, std::vector<Box>(copies.size(), fragment.box), Sharding::kWhole);
      for (size_t i = 0; i < copies.size(); ++i) copies[i].fragments.push_back(split[i]);
    }
  }

  // Places `source`'s output as the division needs it, with one fragment for each share.
  Placement bring(int source, const Division& division) {
    source_ = source;
    const int dim = division.sharding->input;
    if (source < 0) return read_data(division);
    Placement have = std::move(outputs_[source].front());
    outputs_[source].pop_front();

    exchange_ = exchanges_++;
    // Summing everything on every worker would send workers^2 tensors. So each sums a slice, and then they gather.
    if (have.dim == Sharding::kPartial && dim == Sharding::kWhole && have.fragments.size() > 1 &&
        division.shares.size() > 1) {
      std::vector<int> workers(have.fragments.size());
      std::ranges::transform(have.fragments, workers.begin(), &Fragment::worker);
      have = exchange(have, 0, divide(graph_.output_of(source).shape[0], workers, cluster_));
    }
    have = exchange(have, dim, division.shares);
    exchange_.reset();
    return have;
  }

  // Every worker reads the data itself.
  Placement read_data(const Division& division) {
    Placement placement{division.sharding->input, {}};
    for (const Share& share : division.shares) {
      plan::Part& part = add_part(share.worker);
      source_ == kDataLabels ? part.mutable_read_labels() : part.mutable_read_inputs();
      placement.fragments.push_back(add_output(part, box_of(graph_.output_of(source_).shape, placement.dim, share)));
    }
    return placement;
  }

  // Each holder cuts out what each taker wants of its fragment and sends it; each taker joins or adds what it gets.
  // All the sending comes first, so that no transfer waits for another.
  Placement exchange(const Placement& have, int dim, const std::vector<Share>& takers) {
    std::vector<Box> wanted;
    wanted.reserve(takers.size());
    for (const Share& taker : takers) wanted.push_back(box_of(graph_.output_of(source_).shape, dim, taker));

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
  const proto::Cluster& cluster_;
  plan::Plan& plan_;
  // By layer: how often its output is read, and a placement for each read still to come.
  std::vector<size_t> readers_;
  std::vector<std::deque<Placement>> outputs_;
  int bridges_ = 0;
  int exchanges_ = 0;

  // The layer being added, the layer whose output is being handled, and the exchange under way.
  int layer_ = 0;
  int source_ = 0;
  std::optional<int> exchange_;
  // By parameter of that layer: the piece that its parts share, if it is not cut.
  std::map<int, int> whole_pieces_;
};

}  // namespace

void wire_parts(const Graph& graph, const std::vector<Division>& divisions, const proto::Cluster& cluster,
                plan::Plan& plan) {
  Wiring wiring(graph, cluster, plan);
  for (size_t layer = 0; layer < divisions.size(); ++layer) wiring.add_layer(static_cast<int>(layer), divisions[layer]);
}

}  // namespace weft
