#pragma once

#include "cli/onnx/onnx_model.h"
#include "cli/saved_run.h"

namespace weft {

// One layer on its way into a model. Values are in the logical layout.
struct OnnxLayer {
  using Value = OnnxModel::Value;

  OnnxModel& model;
  const SavedRun& run;
  const GraphLayer& layer;
  std::vector<Value> inputs;
  // [batch, time], with 1 for a real step; or empty if the data has no padding.
  Value mask;

  const proto::Layer& config() const { return *layer.config; }
  const Shape& input_shape() const { return run.graph.output_of(layer.inputs[0]).shape; }
  const Shape& output_shape() const { return layer.definition.output.shape; }

  // By its name inside the layer. Null, or empty, if the layer does without it.
  const Array* array(const std::string& name) const;
  Value weight(const std::string& name) const;

  // Whatever the first size is, it stays free.
  Value reshape(const Value& value, Shape shape) const;
  Value transpose(const Value& value, const Shape& order) const;
  Value slice(const Value& value, int64_t dimension, Range range) const;
  // 0, 1, ... up to before `count`.
  Value count_to(int64_t count) const;
  // By the parameters <prefix>weight and <prefix>bias, over the last dimension of a value of the input's rank.
  Value linear(const Value& value, const std::string& prefix) const;
};

// Each returns the layer's output, as it is outside training.
OnnxModel::Value write_onnx_layer(const OnnxLayer& layer);
OnnxModel::Value write_onnx_attention(const OnnxLayer& layer);
OnnxModel::Value write_onnx_recurrent(const OnnxLayer& layer);

}  // namespace weft
