#include <cmath>

#include "cli/onnx/onnx_layer.h"

namespace weft {
namespace {

using Value = OnnxModel::Value;

// Turns [batch, head, time, feature] by the time, as op::Rotate does.
class Rotation {
 public:
  Rotation(const OnnxLayer& layer, int64_t steps, int64_t head_size) : layer_(layer), half_(head_size / 2) {
    std::vector<float> cosines;
    std::vector<float> sines;
    for (int64_t step = 0; step < steps; ++step) {
      for (int64_t feature = 0; feature < head_size; ++feature) {
        const double exponent = -static_cast<double>(feature % half_) / static_cast<double>(half_);
        const double angle = static_cast<double>(step) * std::pow(layer.config().attention().rotary_base(), exponent);
        cosines.push_back(static_cast<float>(std::cos(angle)));
        sines.push_back(static_cast<float>(feature < half_ ? -std::sin(angle) : std::sin(angle)));
      }
    }
    cosines_ = layer.model.floats({steps, head_size}, cosines);
    sines_ = layer.model.floats({steps, head_size}, sines);
  }

  Value turn(const Value& x) const {
    OnnxModel& model = layer_.model;
    const Value swapped =
        model.apply("Concat", {layer_.slice(x, 3, {half_, 2 * half_}), layer_.slice(x, 3, {0, half_})}, {{"axis", 3}});
    return model.apply("Add", {model.apply("Mul", {x, cosines_}), model.apply("Mul", {swapped, sines_})});
  }

 private:
  const OnnxLayer& layer_;
  int64_t half_;
  Value cosines_, sines_;
};

// Queries, keys and values as [batch, head, time, feature], with a head of each for every query's.
std::array<Value, 3> project(const OnnxLayer& layer, int64_t head_size) {
  const proto::Attention& config = layer.config().attention();
  const int64_t steps = layer.input_shape()[1];
  const int64_t width = layer.input_shape()[2];
  const Value packed = layer.array("in_proj_weight") != nullptr ? layer.linear(layer.inputs[0], "in_proj_") : "";
  std::optional<Rotation> rotation;
  if (config.rotary()) rotation.emplace(layer, steps, head_size);
  std::array<Value, 3> parts;
  for (int64_t i = 0; i < 3; ++i) {
    const int64_t heads = i > 0 && packed.empty() ? config.key_value_heads() : config.heads();
    Value& part = parts.at(i);
    part = packed.empty() ? layer.linear(layer.inputs[0], fmt::format("{}_proj_", "qkv"[i]))
                          : layer.slice(packed, 2, {i * width, (i + 1) * width});
    part = layer.transpose(layer.reshape(part, {-1, steps, heads, head_size}), {0, 2, 1, 3});
    if (rotation && i < 2) part = rotation->turn(part);
    if (heads == config.heads()) continue;
    Shape sources;
    for (int64_t head = 0; head < config.heads(); ++head) sources.push_back(head * heads / config.heads());
    part = layer.model.apply("Gather", {part, layer.model.list(sources)}, {{"axis", 1}});
  }
  return parts;
}

// Whether a query sees a key, or empty if all do.
Value sight(const OnnxLayer& layer) {
  OnnxModel& model = layer.model;
  const int64_t steps = layer.input_shape()[1];
  Value sees;
  if (layer.config().attention().causal()) {
    const Value times = layer.count_to(steps);
    sees = model.apply("LessOrEqual", {times, layer.reshape(times, {-1, 1})});
  }
  if (layer.mask.empty()) return sees;
  const Value is_real = model.apply("Greater", {layer.reshape(layer.mask, {-1, 1, 1, steps}), model.scalar(0)});
  return sees.empty() ? is_real : model.apply("And", {sees, is_real});
}

}  // namespace

Value write_onnx_attention(const OnnxLayer& layer) {
  OnnxModel& model = layer.model;
  const int64_t head_size = layer.input_shape()[2] / layer.config().attention().heads();
  const auto [queries, keys, values] = project(layer, head_size);
  Value scores = model.apply("MatMul", {queries, layer.transpose(keys, {0, 1, 3, 2})});
  scores = model.apply("Mul", {scores, model.scalar(1 / std::sqrt(head_size))});
  const Value sees = sight(layer);
  if (!sees.empty()) scores = model.apply("Where", {sees, scores, model.scalar(std::numeric_limits<float>::lowest())});
  Value shares = model.apply("Softmax", {scores});
  // A query that sees no key gives zeros.
  if (!layer.mask.empty()) shares = model.apply("Where", {sees, shares, model.scalar(0)});
  const Value mixed = layer.transpose(model.apply("MatMul", {shares, values}), {0, 2, 1, 3});
  return layer.linear(layer.reshape(mixed, layer.input_shape()), "out_proj.");
}

}  // namespace weft
