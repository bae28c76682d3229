#include "cli/onnx/onnx_layer.h"

namespace weft {
namespace {

using Value = OnnxModel::Value;
using Type = OnnxModel::Type;

// ONNX knows padding only at the end, so each sample's real steps are moved to its front, and back afterwards.
class Packing {
 public:
  explicit Packing(const OnnxLayer& layer) : layer_(layer), model_(layer.model), steps_(layer.input_shape()[1]) {
    const Value delay = model_.apply(
        "Where", {model_.apply("Greater", {layer.mask, model_.scalar(0)}), model_.integer(0), model_.integer(steps_)});
    order_ = rising_order(model_.apply("Add", {layer.count_to(steps_), delay}));
  }

  // Never 0, which not every runtime takes.
  Value lengths() const {
    const Value counts = model_.apply("ReduceSum", {layer_.mask, model_.list({1})}, {{"keepdims", 0}});
    return model_.cast(model_.apply("Max", {counts, model_.scalar(1)}), Type::kInt32);
  }
  Value pack(const Value& x) const { return in_order(x, order_); }
  Value unpack(const Value& y) const {
    return model_.apply("Mul", {in_order(y, rising_order(order_)), layer_.reshape(layer_.mask, {-1, steps_, 1})});
  }

 private:
  Value rising_order(const Value& keys) const {
    return model_.apply("TopK", {keys, model_.list({steps_})}, {{"largest", 0}}, 2);
  }
  Value in_order(const Value& x, const Value& order) const {
    return model_.apply("GatherND", {x, layer_.reshape(order, {-1, steps_, 1})}, {{"batch_dims", 1}});
  }

  const OnnxLayer& layer_;
  OnnxModel& model_;
  int64_t steps_;
  Value order_;
};

// The named parameters of one of the stacked layers, with the directions as a first dimension and the gates in this
// order. It is a matrix for each direction, or else a row. Empty if the layer does without them.
Value stack(const OnnxLayer& layer, int level, const std::vector<const char*>& names, const Shape& gates,
            int64_t rows = 0) {
  std::vector<OnnxModel::Stretch> stretches;
  int64_t directions = 0;
  int64_t count = 0;
  for (const char* direction : {"", "_reverse"}) {
    for (const char* name : names) {
      const Array* const array = layer.array(fmt::format("{}_l{}{}", name, level, direction));
      if (array == nullptr) continue;
      const int64_t size = element_count(array->shape) / std::ssize(gates);
      for (const int64_t gate : gates) stretches.push_back({array, {gate * size, (gate + 1) * size}});
      count += element_count(array->shape);
      directions += name == names.front() ? 1 : 0;
    }
  }
  if (directions == 0) return "";
  const Shape shape =
      rows > 0 ? Shape{directions, rows, count / directions / rows} : Shape{directions, count / directions};
  return layer.model.weight(fmt::format("{}/{}_l{}", layer.layer.name, names.front(), level), shape, stretches);
}

}  // namespace

Value write_onnx_recurrent(const OnnxLayer& layer) {
  const bool is_lstm = layer.config().has_lstm();
  const proto::Recurrent& config = is_lstm ? layer.config().lstm() : layer.config().gru();
  // ONNX has an LSTM's as input, output, forget and cell; and a GRU's as update, reset and new.
  const Shape gates = is_lstm ? Shape{0, 3, 1, 2} : Shape{1, 0, 2};
  const int64_t rows = std::ssize(gates) * config.units();
  OnnxModel::Attributes attributes{{"hidden_size", config.units()},
                                   {"direction", config.bidirectional() ? "bidirectional" : "forward"}};
  if (!is_lstm) attributes["linear_before_reset"] = 1;

  std::optional<Packing> packing;
  if (!layer.mask.empty()) packing.emplace(layer);
  Value x = packing ? packing->pack(layer.inputs[0]) : layer.inputs[0];
  for (int level = 0; level < config.layers(); ++level) {
    std::vector inputs{layer.transpose(x, {1, 0, 2}), stack(layer, level, {"weight_ih"}, gates, rows),
                       stack(layer, level, {"weight_hh"}, gates, rows),
                       stack(layer, level, {"bias_ih", "bias_hh"}, gates), packing ? packing->lengths() : ""};
    if (config.peepholes()) inputs.insert(inputs.end(), {"", "", stack(layer, level, {"weight_peephole"}, {0, 2, 1})});
    // [time, direction, batch, unit]
    const Value y = layer.model.apply(is_lstm ? "LSTM" : "GRU", inputs, attributes);
    x = layer.reshape(layer.transpose(y, {2, 0, 1, 3}), layer.output_shape());
  }
  return packing ? packing->unpack(x) : x;
}

}  // namespace weft
