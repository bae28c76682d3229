#include "worker/layers/catalog.h"

namespace weft {
namespace {

class PositionEmbedding final : public Layer {
  void forward(Call& call, Script& script) const override {
    Tensor rows = call.weights[0];
    if (call.times) {
      rows = Tensor({call.times.count(), rows.size(1)});
      script.emplace_back(op::GatherRows{rows, call.weights[0], {call.times}});
    }
    script.emplace_back(op::AddRow{call.outputs[0], by_sample(call.inputs[0]), rows});
  }

  void backward(Call& call, Script& script) const override {
    const Tensor& gradient = call.input_gradients[0] = call.output_gradients[0];
    const Tensor& table = call.weight_gradients[0];
    if (!table) return;
    script.emplace_back(op::SumRows{table.slice(0, {0, gradient.size(1)}), by_sample(gradient)});
    if (const Range unused{gradient.size(1), table.size(0)}; !unused.empty()) {
      script.emplace_back(op::Sum{table.slice(0, unused), {}});
    }
  }

  static Tensor by_sample(const Tensor& sequences) { return sequences.rows(sequences.size(1) * sequences.size(2)); }
};

}  // namespace

LayerDefinition define_position_embedding(const LayerRequest& request) {
  const proto::PositionEmbedding& config = request.config.position_embedding();
  const Shape& shape = request.sequences();
  check_number(config, "length", static_cast<double>(shape[1]), kMaxElements);
  LayerDefinition definition{.layer = std::make_shared<PositionEmbedding>(),
                             .output = {shape},
                             .parameters = {{"weight", {std::max(config.length(), shape[1]), shape[2]}}},
                             .shardings = by_batch(1)};
  definition.remembers.emplace();
  for (const auto name : {proto::Partition::OUTPUT, proto::Partition::INPUT})
    definition.shardings.push_back({name, 2, 2, {1}});
  return definition;
}

}  // namespace weft
