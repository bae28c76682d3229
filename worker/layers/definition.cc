#include "worker/layers/definition.h"

#include <fmt/ranges.h>

#include <cmath>

namespace weft {

const TensorSpec& LayerRequest::only_input() const {
  if (inputs.size() != 1) throw FieldError(config, "input", "{} takes one input, but has {}", title, inputs.size());
  return inputs.front();
}

const Shape& LayerRequest::images() const {
  const Shape& shape = only_input().shape;
  if (shape.size() != 4) {
    refuse("needs [batch, channels, height, width], but its input is {}; put a reshape before it",
           describe_batch(shape));
  }
  return shape;
}

std::string describe_batch(const Shape& shape) {
  return fmt::format("[batch{}{}]", shape.size() > 1 ? ", " : "", fmt::join(shape.begin() + 1, shape.end(), ", "));
}

std::vector<Sharding> independent_along(int dimensions, int features) {
  std::vector<Sharding> shardings{{proto::Partition::BATCH, 0, 0, {}},
                                  {proto::Partition::OUTPUT, features, features, {}},
                                  {proto::Partition::INPUT, features, features, {}}};
  for (int dim = 1; dim < dimensions; ++dim) shardings.push_back({std::nullopt, dim, dim, {}});
  return shardings;
}

LayerDefinition element_wise(std::shared_ptr<const Layer> layer, const TensorSpec& input) {
  const auto rank = static_cast<int>(input.shape.size());
  return {.layer = std::move(layer),
          .output = input,
          .input_layout = input.layout,
          .shardings = independent_along(rank, input.layout == Layout::kChannelsLast ? 1 : rank - 1)};
}

void add_linear_weights(LayerDefinition& definition, const Shape& weight, bool use_bias, int features) {
  const auto count = static_cast<double>(element_count(weight));
  const double fans = count / static_cast<double>(weight[0]) + count / static_cast<double>(weight[1]);
  definition.parameters = {{"weight", weight, std::sqrt(6 / fans)}};
  if (use_bias) definition.parameters.push_back({"bias", {weight[0]}});
  definition.shardings = {{proto::Partition::BATCH, 0, 0, {Sharding::kWhole, Sharding::kWhole}},
                          {proto::Partition::OUTPUT, Sharding::kWhole, features, {0, 0}},
                          {proto::Partition::INPUT, features, Sharding::kPartial, {1, Sharding::kFirstPart}}};
}

}  // namespace weft
