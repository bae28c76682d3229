#include "worker/graph/graph.h"

#include <absl/strings/ascii.h>
#include <fmt/ranges.h>

#include <map>
#include <set>

#include "common/plan_queries.h"
#include "common/random.h"
#include "common/text.h"
#include "worker/graph/parameters.h"
#include "worker/layers/catalog.h"

namespace weft {
namespace {

constexpr int kMaxLayers = 20'000;

using LayerList = google::protobuf::RepeatedPtrField<proto::Layer>;

std::string type_of(const proto::Layer& config) {
  return std::string(proto::Layer::descriptor()->FindFieldByNumber(config.type_case())->name());
}

void check_name(const proto::Layer& config) {
  const std::string& name = config.name();
  const auto allowed = [](char c) { return absl::ascii_isalnum(c) || c == '_' || c == '-'; };
  if (name.empty() || name.size() > 100 || !std::ranges::all_of(name, allowed)) {
    throw FieldError(config, "name", R"(the name {:?} must be 1 to 100 letters, digits, "_" or "-")", name);
  }
  if (name == "data" || name == "label" || name == "in") {
    throw FieldError(config, "name", R"(the name "{}" is reserved for an input; choose another)", name);
  }
}

// One name for each layer of a list.
std::vector<std::string> names_in(const LayerList& list) {
  std::set<std::string> taken;
  for (const proto::Layer& config : list) {
    require_choice(config, "type", "a layer");
    if (!config.has_name()) continue;
    check_name(config);
    if (!taken.insert(config.name()).second) {
      throw FieldError(config, "name", R"(an earlier layer is named "{}" too; names must differ)", config.name());
    }
  }
  std::vector<std::string> names;
  for (const proto::Layer& config : list) {
    std::string name = config.has_name() ? config.name() : fmt::format("{}_{}", type_of(config), names.size());
    while (!config.has_name() && taken.contains(name)) name += '_';
    names.push_back(name);
  }
  return names;
}

std::vector<std::string> partitions_of(const GraphLayer& layer) {
  std::vector<std::string> names;
  for (const Sharding& sharding : layer.definition.shardings) {
    if (sharding.name) names.push_back(proto::Partition::Kind_Name(*sharding.name));
  }
  return names;
}

// A list of layers as it is being unfolded.
struct Scope {
  const Scope* outer = nullptr;
  std::string prefix;
  // What "in" names, and what the first layer reads by default.
  int input = field_source(0);
  const proto::Layer* partition_from = nullptr;
  const proto::Layer* workers_from = nullptr;
  bool frozen = false;
};

class GraphBuilder {
 public:
  GraphBuilder(const proto::Job& job, const plan::DataShape& data) : job_(job), data_(data) {
    // A batch larger than the data would leave the last workers with nothing.
    graph_.batch_size = std::min(job.batch_size(), data.train_samples());
    for (const plan::DataShape::Field& field : data.fields()) {
      graph_.fields.push_back({with_batch(graph_.batch_size, to_shape(field.shape())), Layout::kRowMajor, &field});
      if (element_count(graph_.fields.back().shape) <= kMaxElements) continue;
      throw FieldError(job, "batch_size", "a batch would hold more than {} numbers", kMaxElements);
    }
  }

  Graph build() && {
    add_list(job_.net().layer(), {});
    if (graph_.main_loss() < 0) {
      throw FieldError(job_.net(), "", "the net has no loss; end it with one, such as layer {{ softmax_loss {{}} }}");
    }
    for (const auto& [position, config] : unread_) {
      throw FieldError(*config, "", R"(nothing reads layer "{}"; name it as an input of a later layer, or remove it)",
                       graph_.layers[position].name);
    }
    for (const GraphLayer& layer : graph_.layers) check_ids(layer);
    check_order();
    return std::move(graph_);
  }

 private:
  // Returns the list's output.
  int add_list(const LayerList& list, const Scope& scope) {
    const std::vector<std::string> names = names_in(list);
    int previous = scope.input;
    for (int i = 0; i < list.size(); ++i) {
      const proto::Layer& config = list[i];
      count_layer(config);
      check_workers(config);
      if (const int field = find_field(data_, names[i]); field >= 0 && is_input(data_.fields(field)))
        throw FieldError(config, "name", R"(an input of the data is named "{}" too; names must differ)", names[i]);
      Scope own{&scope,
                scope.prefix + names[i],
                previous,
                config.has_partition() ? &config : scope.partition_from,
                config.workers().empty() ? scope.workers_from : &config,
                config.has_frozen() ? config.frozen() : scope.frozen};
      const std::vector<int> inputs = find_inputs(config, scope, previous);
      check_weight_settings(config.weight());
      check_weight_settings(config.bias());
      nest_.push_back({&config, own.prefix});
      previous = config.has_sequential() ? add_sequential(config, own, inputs) : add_layer(config, own, inputs);
      nest_.pop_back();
      by_name_[own.prefix] = previous;
    }
    return previous;
  }

  void count_layer(const proto::Layer& config) {
    if (++unfolded_ <= kMaxLayers) return;
    throw FieldError(config, "", "the net has more than {} layers once its repeats are unfolded", kMaxLayers);
  }

  int add_sequential(const proto::Layer& config, const Scope& own, const std::vector<int>& inputs) {
    const proto::Sequential& sequential = config.sequential();
    check_number(sequential, "repeat", 1, kMaxLayers);
    if (inputs.size() != 1)
      throw FieldError(config, "input", "a sequential takes one input, but has {}", inputs.size());
    Scope inner = own;
    inner.input = inputs.front();
    for (int copy = 0; copy < std::max(sequential.repeat(), 1); ++copy) {
      if (copy > 0 && sequential.layer().empty()) break;
      inner.prefix = sequential.has_repeat() ? fmt::format("{}.{}.", own.prefix, copy) : own.prefix + ".";
      inner.input = add_list(sequential.layer(), inner);
    }
    return inner.input;
  }

  int add_layer(const proto::Layer& config, const Scope& own, const std::vector<int>& inputs) {
    GraphLayer layer{own.prefix, type_of(config), {}, inputs, {}, own.partition_from, own.workers_from};
    LayerRequest request{config,     fmt::format(R"({} layer "{}")", layer.type, layer.name),
                         {},         data_,
                         own.frozen, RandomStream(job_.seed(), layer.name).key()};
    for (const int input : inputs) request.inputs.push_back(graph_.output_of(input));
    layer.config = &config;
    layer.definition = define_layer(request);
    check_sizes(request, layer.definition);
    for (const ParameterSpec& spec : layer.definition.parameters)
      layer.parameters.push_back(parameters_.add(nest_, spec, own.frozen));
    for (const auto& [field, role] :
         {std::pair("weight", ParameterSpec::Role::kWeight), {"bias", ParameterSpec::Role::kBias}}) {
      const bool is_set = role == ParameterSpec::Role::kWeight ? config.has_weight() : config.has_bias();
      if (is_set && !std::ranges::contains(layer.definition.parameters, role, &ParameterSpec::role)) {
        throw FieldError(config, field, "{} has no {} for these settings", request.title, field);
      }
    }
    // A sequential's partition is for the layers inside that have it.
    if (config.has_partition() && requested_sharding(layer) == nullptr) {
      throw FieldError(config, "partition", "{} cannot be partitioned by {}, only by {}", request.title,
                       proto::Partition::Kind_Name(config.partition()), fmt::join(partitions_of(layer), " or "));
    }
    for (int& input : layer.inputs) {
      unread_.erase(input);
      input = in_layout(input, layer.definition.input_layout, layer);
    }
    if (layer.definition.reads_ids) mark_ids(layer.inputs.front());
    if (layer.definition.reads_mask) layer.inputs.push_back(field_source(find_field(data_, "mask")));
    if (layer.definition.loss) {
      layer.inputs.push_back(field_source(layer.definition.loss->field));
    } else {
      unread_[static_cast<int>(graph_.layers.size())] = &config;
    }
    return append(std::move(layer));
  }

  void mark_ids(int source) {
    if (source < 0 || std::exchange(graph_.layers[source].gives_ids, true)) return;
    for (const int input : graph_.layers[source].inputs) mark_ids(input);
  }

  void check_ids(const GraphLayer& layer) const {
    for (size_t i = 0; i < layer.inputs.size(); ++i) {
      if (layer.inputs[i] < 0 || !graph_.layers[layer.inputs[i]].gives_ids || layer.takes_ids(i)) continue;
      throw FieldError(
          job_.net(), "",
          R"(layer "{}" reads "{}" as numbers, but another reads it as ids; give each its own copy of that layer)",
          layer.name, graph_.layers[layer.inputs[i]].name);
    }
  }

  // Text is put in the right order for it; any other data must come so.
  void check_order() const {
    const proto::Data& data = job_.data();
    if (!graph_.carries_state() || !data.shuffle() || (data.train().has_text() && !data.has_shuffle())) return;
    throw FieldError(
        data, "shuffle",
        "carry_state needs each sample to go on from the one a batch earlier, so the data needs shuffle: false");
  }

  int append(GraphLayer layer) {
    const auto learns = [&](int at) { return graph_.parameters[at].treatment().kind() == plan::Treatment::LEARNED; };
    layer.has_gradient =
        std::ranges::any_of(layer.parameters, learns) ||
        std::ranges::any_of(layer.inputs, [&](int input) { return input >= 0 && graph_.layers[input].has_gradient; });
    graph_.layers.push_back(std::move(layer));
    return static_cast<int>(graph_.layers.size()) - 1;
  }

  int in_layout(int source, Layout layout, const GraphLayer& reader) {
    const TensorSpec& spec = graph_.output_of(source);
    if (spec.layout == layout) return source;
    // Data is at hand everywhere, so its conversion goes where its reader is.
    return append({.name = reader.name + ".input",
                   .type = "relayout",
                   .definition = define_relayout(spec, layout),
                   .inputs = {source},
                   .workers_from = source < 0 ? reader.workers_from : nullptr});
  }

  std::vector<int> find_inputs(const proto::Layer& config, const Scope& scope, int previous) const {
    std::vector<int> inputs;
    for (const std::string& name : config.input()) inputs.push_back(find(name, config, scope));
    if (inputs.empty()) inputs.push_back(previous);
    for (const int input : inputs) {
      if (input < 0 || !graph_.layers[input].definition.loss) continue;
      throw FieldError(config, "input", R"(this layer would read the loss "{}", which has no output; set its input)",
                       graph_.layers[input].name);
    }
    return inputs;
  }

  // Inner names hide outer ones.
  int find(const std::string& name, const proto::Layer& config, const Scope& scope) const {
    if (const int field = find_field(data_, name); field >= 0 && is_input(data_.fields(field)))
      return field_source(field);
    if (name == "in" && scope.outer != nullptr) return scope.input;
    if (name == "label") throw FieldError(config, "input", R"(a loss finds "label" by itself; leave it out of input)");
    for (const Scope* around = &scope; around != nullptr; around = around->outer) {
      if (const auto found = by_name_.find(around->prefix + name); found != by_name_.end()) return found->second;
    }
    std::vector<std::string> known;
    for (const plan::DataShape::Field& field : data_.fields()) {
      if (is_input(field)) known.push_back(field.name());
    }
    if (name == "data")
      throw FieldError(config, "input", R"(the data has named inputs in place of "data": {})", fmt::join(known, ", "));
    for (const auto& [full_name, position] : by_name_) {
      known.push_back(full_name.starts_with(scope.prefix) ? full_name.substr(scope.prefix.size()) : full_name);
    }
    throw FieldError(config, "input", "no earlier layer is named {:?}{}", name, suggestion(name, known));
  }

  void check_workers(const proto::Layer& config) const {
    const int workers = group_size(job_.cluster());
    std::set<int> seen;
    for (const int worker : config.workers()) {
      if (worker < 0 || worker >= workers) {
        throw FieldError(config, "workers", "workers names worker {}, but {} has {}, numbered from 0", worker,
                         group_count(job_.cluster()) > 1 ? "each group" : "the cluster", count_of(workers, "worker"));
      }
      if (!seen.insert(worker).second) throw FieldError(config, "workers", "workers names worker {} twice", worker);
    }
  }

  static void check_sizes(const LayerRequest& request, const LayerDefinition& definition) {
    std::vector<Shape> shapes{definition.output.shape};
    for (const ParameterSpec& parameter : definition.parameters) shapes.push_back(parameter.shape);
    for (const Shape& shape : shapes) {
      if (shape.size() <= kMaxRank && element_count(shape) <= kMaxElements) continue;
      request.refuse("needs a tensor of shape {}, but one may have at most {} dimensions and {} numbers",
                     to_string(shape), kMaxRank, kMaxElements);
    }
  }

  const proto::Job& job_;
  const plan::DataShape& data_;
  Graph graph_;
  ParameterList parameters_{graph_.parameters};
  // The layer being added, after the sequentials around it.
  std::vector<NamedConfig> nest_;
  std::map<std::string, int> by_name_;
  std::map<int, const proto::Layer*> unread_;
  int unfolded_ = 0;
};

}  // namespace

bool GraphLayer::takes_ids(size_t input) const {
  if (is_side_input(input)) return definition.loss && definition.loss->kind == LossSpec::Kind::kClasses;
  return definition.reads_ids || gives_ids;
}

const TensorSpec& Graph::output_of(int source) const {
  return source < 0 ? fields.at(field_source(source)) : layers.at(source).definition.output;
}

bool Graph::carries_state() const { return std::ranges::any_of(parameters, is_carried); }

int Graph::main_loss() const {
  auto position = static_cast<int>(layers.size()) - 1;
  while (position >= 0 && !layers[position].definition.loss) --position;
  return position;
}

Graph build_graph(const proto::Job& job, const plan::DataShape& data) { return GraphBuilder(job, data).build(); }

const Sharding* find_sharding(const GraphLayer& layer, proto::Partition::Kind partition) {
  const auto& shardings = layer.definition.shardings;
  const auto found = std::ranges::find(shardings, partition, &Sharding::name);
  return found == shardings.end() ? nullptr : &*found;
}

const Sharding* requested_sharding(const GraphLayer& layer) {
  return layer.partition_from == nullptr ? nullptr : find_sharding(layer, layer.partition_from->partition());
}

}  // namespace weft
