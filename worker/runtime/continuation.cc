#include "worker/runtime/continuation.h"

namespace weft {
namespace {

// Some tokens, then padding, which a net that predicts the next token does not look ahead to.
class TokenReader final : public FieldReader {
 public:
  explicit TokenReader(const std::span<const int32_t>& tokens) : tokens_(tokens) {}

  void read(int64_t /*sample*/, const Manner& manner, std::span<float> out) const override {
    fill(out);
    for (float& value : out) value *= manner.scale;
  }
  void read_ids(int64_t /*sample*/, std::span<int32_t> out) const override { fill(out); }

 private:
  void fill(auto out) const { std::fill(std::ranges::copy(tokens_, out.begin()).out, out.end(), tokens_.back()); }

  const std::span<const int32_t>& tokens_;
};

bool takes_stretches(const GraphLayer& layer) {
  const LayerDefinition& own = layer.definition;
  if (own.loss || own.reads_ids || own.remembers) return true;
  if (own.parameters.empty()) return std::ranges::contains(own.shardings, 1, &Sharding::input);
  return own.output.shape.size() > 2 &&
         (layer.type == "dense" || layer.type == "layer_norm" || layer.type == "rms_norm");
}

bool sees_whole_text(const Graph& graph) {
  return graph.carries_state() && std::ranges::all_of(graph.layers, [](const GraphLayer& layer) {
           const LayerDefinition& own = layer.definition;
           const bool carries =
               std::ranges::contains(own.parameters, ParameterSpec::Role::kCarriedState, &ParameterSpec::role);
           return takes_stretches(layer) && (carries || !own.remembers);
         });
}

// A long stretch reads the weights once for all its steps. Each size is a program, and the largest sets the memory.
std::set<int64_t> stretches_for(const Graph& graph, int64_t length, bool has_window, int64_t most_tokens) {
  if (!std::ranges::all_of(graph.layers, takes_stretches)) return {};
  std::set<int64_t> stretches;
  for (const int64_t steps : {1, 4, 16, 64, 256}) {
    if (steps <= std::min(length, most_tokens)) stretches.insert(steps);
  }
  if (has_window && most_tokens > length) stretches.insert(length);
  return stretches;
}

}  // namespace

Continuation::Continuation(const TrainedNet& net, int layer, int64_t most_tokens, std::unique_ptr<Device> device)
    : length_(net.data.fields(0).shape(0)),
      has_window_(!sees_whole_text(net.graph)),
      stretches_(stretches_for(net.graph, length_, has_window_, most_tokens)),
      inference_(stretches_.empty() ? Inference(net, 1, layer, std::move(device))
                                    : Inference(net, layer, stretches_, std::move(device))) {
  for (const plan::DataShape::Field& field : net.data.fields()) {
    if (field.name() != "mask") fed_.fields.push_back({field, std::make_shared<TokenReader>(in_hand_)});
  }
  fed_.members = Samples::below(1);
  if (net.job.data().has_padding()) fed_.padding = net.job.data().padding();
}

std::span<const float> Continuation::add(std::span<const int32_t> tokens) {
  auto time = std::ssize(tokens_);
  tokens_.append_range(tokens);
  // A window that moves changes the time of every token, and so all that was remembered of it.
  if (stretches_.empty() || (has_window_ && std::ssize(tokens_) > length_)) return go_over_window();
  std::span<const float> output;
  while (time < std::ssize(tokens_)) {
    const int64_t steps = *std::prev(stretches_.upper_bound(std::ssize(tokens_) - time));
    in_hand_ = std::span(tokens_).subspan(time, steps);
    output = inference_.advance(fed_, time, steps);
    time += steps;
  }
  return output;
}

std::span<const float> Continuation::go_over_window() {
  in_hand_ = std::span(tokens_).last(std::min(std::ssize(tokens_), length_));
  inference_.forget();
  if (!stretches_.empty()) return inference_.advance(fed_, 0, length_);
  inference_.predict(fed_, [&](int64_t, std::span<const float> all) {
    const size_t width = all.size() / length_;
    const std::span own = all.subspan((in_hand_.size() - 1) * width, width);
    output_.assign(own.begin(), own.end());
  });
  return output_;
}

}  // namespace weft
