#include "cli/onnx/onnx_layer.h"

#include <numbers>

namespace weft {
namespace {

using Value = OnnxModel::Value;
using Type = OnnxModel::Type;

int find_parameter(const GraphLayer& layer, const std::string& name) {
  const auto& specs = layer.definition.parameters;
  const auto found = std::ranges::find(specs, name, &ParameterSpec::name);
  return found == specs.end() ? -1 : static_cast<int>(found - specs.begin());
}

Shape pair_of(const google::protobuf::RepeatedField<int64_t>& values, Shape if_unset) {
  return values.empty() ? std::move(if_unset) : Shape{values[0], values[values.size() - 1]};
}

OnnxModel::Attributes window_of(const auto& config, const Shape& usual_stride) {
  const Shape pad = pair_of(config.pad(), {0, 0});
  return {{"kernel_shape", pair_of(config.kernel(), {})},
          {"strides", pair_of(config.stride(), usual_stride)},
          {"pads", Shape{pad[0], pad[1], pad[0], pad[1]}}};
}

Value conv(const OnnxLayer& layer) {
  const proto::Conv& config = layer.config().conv();
  OnnxModel::Attributes attributes = window_of(config, {1, 1});
  attributes.insert({{"dilations", pair_of(config.dilation(), {1, 1})}, {"group", config.groups()}});
  return layer.model.apply("Conv", {layer.inputs[0], layer.weight("weight"), layer.weight("bias")}, attributes);
}

Value pool(const OnnxLayer& layer) {
  const bool is_max = layer.config().has_max_pool();
  const proto::Pool& config = is_max ? layer.config().max_pool() : layer.config().avg_pool();
  if (config.global()) return layer.model.apply(is_max ? "GlobalMaxPool" : "GlobalAveragePool", layer.inputs);
  OnnxModel::Attributes attributes = window_of(config, pair_of(config.kernel(), {}));
  if (!is_max) attributes["count_include_pad"] = 1;
  return layer.model.apply(is_max ? "MaxPool" : "AveragePool", layer.inputs, attributes);
}

Value times(OnnxModel& model, const Value& x, double factor) {
  return factor == 1 ? x : model.apply("Mul", {x, model.scalar(factor)});
}

Value plus(OnnxModel& model, const Value& x, double term) { return model.apply("Add", {x, model.scalar(term)}); }

Value gelu(OnnxModel& model, const Value& x, bool by_tanh) {
  Value curve;
  if (by_tanh) {
    const Value cubic = model.apply("Add", {x, times(model, model.apply("Pow", {x, model.scalar(3)}), 0.044715)});
    curve = model.apply("Tanh", {times(model, cubic, std::sqrt(2 / std::numbers::pi))});
  } else {
    curve = model.apply("Erf", {model.apply("Div", {x, model.scalar(std::numbers::sqrt2)})});
  }
  return times(model, model.apply("Mul", {x, plus(model, curve, 1)}), 0.5);
}

Value fold(const OnnxLayer& layer, const char* operation) {
  Value result = layer.inputs[0];
  for (size_t i = 1; i < layer.inputs.size(); ++i) result = layer.model.apply(operation, {result, layer.inputs[i]});
  return result;
}

// The one along which the output and the first input differ, if they do.
int64_t changed_dimension(const OnnxLayer& layer) {
  return std::ranges::mismatch(layer.input_shape(), layer.output_shape()).in1 - layer.input_shape().begin();
}

Value keep(const OnnxLayer& layer) {
  if (layer.input_shape() == layer.output_shape()) return layer.inputs[0];
  const int64_t dimension = changed_dimension(layer);
  int64_t begin = layer.config().slice().begin();
  if (begin < 0) begin += layer.input_shape()[dimension];
  return layer.slice(layer.inputs[0], dimension, {begin, begin + layer.output_shape()[dimension]});
}

Value batch_norm(const OnnxLayer& layer) {
  const Shape& shape = layer.input_shape();
  // ONNX has the features second.
  const bool by_row = shape.size() != 2 && shape.size() != 4;
  const Value y = layer.model.apply(
      "BatchNormalization",
      {by_row ? layer.reshape(layer.inputs[0], {-1, shape.back()}) : layer.inputs[0], layer.weight("weight"),
       layer.weight("bias"), layer.weight("running_mean"), layer.weight("running_var")},
      {{"epsilon", static_cast<float>(layer.config().batch_norm().epsilon())}});
  return by_row ? layer.reshape(y, shape) : y;
}

Value rms_norm(const OnnxLayer& layer) {
  OnnxModel& model = layer.model;
  const Value& x = layer.inputs[0];
  const Value mean = model.apply("ReduceMean", {model.apply("Mul", {x, x})}, {{"axes", Shape{-1}}});
  const Value root = model.apply("Sqrt", {plus(model, mean, layer.config().rms_norm().epsilon())});
  return model.apply("Mul", {model.apply("Div", {x, root}), layer.weight("weight")});
}

// ONNX's own LRN centres an even neighbourhood otherwise.
Value lrn(const OnnxLayer& layer) {
  OnnxModel& model = layer.model;
  const proto::Lrn& config = layer.config().lrn();
  const Value& x = layer.inputs[0];
  const Shape& shape = layer.input_shape();
  const Value squares = layer.reshape(model.apply("Mul", {x, x}), {-1, 1, shape[1], shape[2] * shape[3]});
  const Value means = model.apply("AveragePool", {squares},
                                  {{"kernel_shape", Shape{config.size(), 1}},
                                   {"pads", Shape{config.size() / 2, 0, (config.size() - 1) / 2, 0}},
                                   {"count_include_pad", 1}});
  const Value base = plus(model, times(model, layer.reshape(means, shape), config.alpha()), config.k());
  return model.apply("Div", {x, model.apply("Pow", {base, model.scalar(config.beta())})});
}

Value one_hot(const OnnxLayer& layer) {
  OnnxModel& model = layer.model;
  const Value ids = model.apply("Unsqueeze", {layer.inputs[0], model.list({-1})});
  return model.cast(model.apply("Equal", {ids, layer.count_to(layer.output_shape().back())}), Type::kFloat);
}

Value embedding(const OnnxLayer& layer) {
  OnnxModel& model = layer.model;
  const Value& ids = layer.inputs[0];
  const proto::Data& data = layer.run.file.job().data();
  const auto rows = static_cast<double>(layer.layer.definition.parameters[0].shape[0]);
  if (!data.has_padding() || (data.padding() >= 0 && data.padding() < rows))
    return model.apply("Gather", {layer.weight("weight"), ids});
  // Padding that has no row gives zeros.
  const Value is_padding = model.apply("Equal", {ids, model.integer(static_cast<int64_t>(data.padding()))});
  const Value found =
      model.apply("Gather", {layer.weight("weight"), model.apply("Where", {is_padding, model.integer(0), ids})});
  return model.apply("Where", {model.apply("Unsqueeze", {is_padding, model.list({-1})}), model.scalar(0), found});
}

Value step_pool(const OnnxLayer& layer) {
  OnnxModel& model = layer.model;
  const Value& x = layer.inputs[0];
  const int64_t steps = layer.input_shape()[1];
  const bool is_last = layer.config().has_last_step();
  if (layer.mask.empty()) {
    return is_last ? model.apply("Gather", {x, model.integer(steps - 1)}, {{"axis", 1}})
                   : model.apply("ReduceMean", {x}, {{"axes", Shape{1}}, {"keepdims", 0}});
  }
  Value shares;
  if (is_last) {
    const Value from_here = model.apply("CumSum", {layer.mask, model.integer(1)}, {{"reverse", 1}});
    shares = model.apply("Where", {model.apply("Equal", {from_here, model.scalar(1)}), layer.mask, model.scalar(0)});
  } else {
    const Value count = model.apply("ReduceSum", {layer.mask, model.list({1})});
    shares = model.apply("Div", {layer.mask, model.apply("Max", {count, model.scalar(1)})});
  }
  return layer.reshape(model.apply("MatMul", {layer.reshape(shares, {-1, 1, steps}), x}), layer.output_shape());
}

}  // namespace

const Array* OnnxLayer::array(const std::string& name) const {
  const int position = find_parameter(layer, name);
  return position < 0 ? nullptr : &run.weights.at(run.graph.parameters[layer.parameters[position]].name());
}

Value OnnxLayer::weight(const std::string& name) const {
  const Array* const stored = array(name);
  if (stored == nullptr) return "";
  const int position = find_parameter(layer, name);
  const Value value = model.weight(run.graph.parameters[layer.parameters[position]].name(), stored->shape,
                                   {{stored, {0, element_count(stored->shape)}}});
  // A shared weight has its first user's shape.
  const Shape& shape = layer.definition.parameters[position].shape;
  return shape == stored->shape ? value : reshape(value, shape);
}

Value OnnxLayer::reshape(const Value& value, Shape shape) const {
  shape[0] = -1;
  return model.apply("Reshape", {value, model.list(shape)});
}

Value OnnxLayer::transpose(const Value& value, const Shape& order) const {
  return model.apply("Transpose", {value}, {{"perm", order}});
}

Value OnnxLayer::slice(const Value& value, int64_t dimension, Range range) const {
  return model.apply("Slice", {value, model.list({range.begin}), model.list({range.end}), model.list({dimension})});
}

Value OnnxLayer::count_to(int64_t count) const {
  return model.apply("Range", {model.integer(0), model.integer(count), model.integer(1)});
}

Value OnnxLayer::linear(const Value& value, const std::string& prefix) const {
  const Value matrix = weight(prefix + "weight");
  const Value bias = weight(prefix + "bias");
  if (input_shape().size() == 2) return model.apply("Gemm", {value, matrix, bias}, {{"transB", 1}});
  const Value product = model.apply("MatMul", {value, transpose(matrix, {1, 0})});
  return bias.empty() ? product : model.apply("Add", {product, bias});
}

Value write_onnx_layer(const OnnxLayer& layer) {
  using Config = proto::Layer;
  OnnxModel& model = layer.model;
  const Config& config = layer.config();
  const Value& x = layer.inputs[0];
  // With no default, so that the compiler points out a new type of layer.
  switch (config.type_case()) {
    case Config::kAdd:
      return fold(layer, "Add");
    case Config::kAttention:
      return write_onnx_attention(layer);
    case Config::kAvgPool:
    case Config::kMaxPool:
      return pool(layer);
    case Config::kBatchNorm:
      return batch_norm(layer);
    case Config::kConcat:
      return model.apply("Concat", layer.inputs, {{"axis", changed_dimension(layer)}});
    case Config::kConv:
      return conv(layer);
    case Config::kDense:
      return layer.linear(x, "");
    case Config::kDropout:
    case Config::kIdentity:
      return x;
    case Config::kEmbedding:
      return embedding(layer);
    case Config::kFlatten:
    case Config::kReshape:
      return layer.reshape(x, layer.output_shape());
    case Config::kGelu:
      return gelu(model, x, config.gelu().tanh());
    case Config::kGru:
    case Config::kLstm:
      return write_onnx_recurrent(layer);
    case Config::kLastStep:
    case Config::kMeanStep:
      return step_pool(layer);
    case Config::kLayerNorm:
      return model.apply("LayerNormalization", {x, layer.weight("weight"), layer.weight("bias")},
                         {{"epsilon", static_cast<float>(config.layer_norm().epsilon())}});
    case Config::kLeakyRelu:
      return model.apply("LeakyRelu", {x}, {{"alpha", static_cast<float>(config.leaky_relu().slope())}});
    case Config::kLogSoftmax:
      return model.apply("LogSoftmax", {x});
    case Config::kLrn:
      return lrn(layer);
    case Config::kMultiply:
      return fold(layer, "Mul");
    case Config::kOneHot:
      return one_hot(layer);
    case Config::kPositionEmbedding:
      return model.apply("Add", {x, layer.slice(layer.weight("weight"), 0, {0, layer.input_shape()[1]})});
    case Config::kRelu:
      return model.apply("Relu", {x});
    case Config::kRmsNorm:
      return rms_norm(layer);
    case Config::kSigmoid:
      return model.apply("Sigmoid", {x});
    case Config::kSilu:
      return model.apply("Mul", {x, model.apply("Sigmoid", {x})});
    case Config::kSlice:
      return keep(layer);
    case Config::kSoftmax:
      return model.apply("Softmax", {x});
    case Config::kTanh:
      return times(model, model.apply("Tanh", {times(model, x, config.tanh().input_scale())}),
                   config.tanh().output_scale());
    case Config::kBinaryLoss:
    case Config::kMseLoss:
    case Config::kNllLoss:
    case Config::kSoftmaxLoss:
    case Config::kSequential:
    case Config::TYPE_NOT_SET:
      break;
  }
  throw std::logic_error(layer.layer.name + " has no output to export");
}

}  // namespace weft
