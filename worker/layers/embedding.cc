// The layers that turn ids into rows: embedding, and one_hot, whose table is the identity matrix.
#include "worker/layers/catalog.h"

namespace weft {
namespace {

class Embedding final : public Layer {
  void forward(Call& call, Script& script) const override {
    script.emplace_back(
        op::GatherRows{call.outputs[0].rows(), call.weights.empty() ? Tensor() : call.weights[0], rows(call)});
  }

  void backward(Call& call, Script& script) const override {
    call.touched = {rows(call), call.output_gradients[0].rows()};
    if (const Tensor& whole = call.weight_gradients[0]) {
      script.emplace_back(op::ScatterRows{whole, call.touched.values, call.touched.rows, true});
    }
  }

  static RowIds rows(const Call& call) {
    return {call.inputs[0].viewed_as({call.inputs[0].count()}), call.first_weight_row};
  }
};

int64_t read_vocabulary(const LayerRequest& request, const auto& config) {
  check_number(config, "vocabulary", 1, std::numeric_limits<int32_t>::max());
  const plan::DataShape::Field* ids = request.only_input().field;
  if (ids == nullptr) request.refuse("needs ids, so its input must be the data, or a reshape or slice of it");
  if (ids->has_fraction() || ids->lowest().value() < 0) {
    request.refuse("needs ids, which are whole numbers from 0, but {}",
                   describe_example(ids->has_fraction() ? ids->fraction() : ids->lowest(), "number"));
  }
  const double needed = std::max(ids->highest().value() + 1, 1.0);
  const double limit = config.has_vocabulary() ? config.vocabulary() : std::numeric_limits<int32_t>::max();
  if (needed > limit) {
    throw FieldError(config, "vocabulary", "{}, but the ids of {} are 0 to {}", describe_example(ids->highest(), "id"),
                     request.title, limit - 1);
  }
  return config.has_vocabulary() ? config.vocabulary() : std::max(static_cast<int64_t>(needed), ids->vocabulary());
}

LayerDefinition rows_for_ids(const LayerRequest& request, int64_t width) {
  Shape shape = request.only_input().shape;
  shape.push_back(width);
  return {.layer = std::make_shared<Embedding>(), .output = {shape}, .shardings = by_batch(1), .reads_ids = true};
}

}  // namespace

LayerDefinition define_one_hot(const LayerRequest& request) {
  return rows_for_ids(request, read_vocabulary(request, request.config.one_hot()));
}

LayerDefinition define_embedding(const LayerRequest& request) {
  const proto::Embedding& config = request.config.embedding();
  require_field(config, "units", request.title, "64");
  check_number(config, "units", 1, kMaxElements);
  const int64_t vocabulary = read_vocabulary(request, config);
  LayerDefinition definition = rows_for_ids(request, config.units());
  const Shape& ids = request.only_input().shape;
  ParameterSpec& table = definition.parameters.emplace_back("weight", Shape{vocabulary, config.units()});
  table.init.mutable_gaussian();
  table.rows_per_sample = element_count(ids) / ids[0];
  definition.shardings.push_back({proto::Partition::OUTPUT, Sharding::kWhole, static_cast<int>(ids.size()), {1}});
  definition.shardings.push_back({proto::Partition::INPUT, Sharding::kWhole, Sharding::kPartial, {0}, vocabulary});
  return definition;
}

}  // namespace weft
