#include "worker/layers/definition.h"

#include <fmt/ranges.h>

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

const Shape& LayerRequest::sequences() const {
  const Shape& shape = only_input().shape;
  if (shape.size() != 3) {
    refuse("needs [batch, time, features], but its input is {}; put an embedding or a reshape before it",
           describe_batch(shape));
  }
  return shape;
}

const TensorSpec& LayerRequest::alike_inputs() const {
  if (inputs.size() < 2) refuse(R"(needs two inputs or more, such as input: ["a", "b"])");
  for (const TensorSpec& input : inputs) {
    if (input.shape == inputs.front().shape) continue;
    throw FieldError(config, "input", "{} needs inputs of one shape, but has {} and {}", title,
                     describe_batch(inputs.front().shape), describe_batch(input.shape));
  }
  return inputs.front();
}

bool LayerRequest::has_mask() const {
  const int mask = find_field(data, "mask");
  if (mask >= 0 && data.fields(mask).shape(0) != sequences()[1]) {
    refuse("has {} steps, but the padded data has {}, so it cannot tell which are padding", sequences()[1],
           data.fields(mask).shape(0));
  }
  return mask >= 0;
}

ParameterSpec weight_spec(std::string name, Shape shape) {
  ParameterSpec spec{std::move(name), std::move(shape)};
  spec.init.mutable_glorot();
  return spec;
}

ParameterSpec bias_spec(std::string name, int64_t size) {
  return {std::move(name), {size}, ParameterSpec::Role::kBias};
}

ParameterSpec scale_spec(std::string name, int64_t size) {
  return {.name = std::move(name), .shape = {size}, .ones = {0, size}};
}

int find_field(const plan::DataShape& data, std::string_view name) {
  const auto found = std::ranges::find(data.fields(), name, &plan::DataShape::Field::name);
  return found == data.fields().end() ? -1 : static_cast<int>(found - data.fields().begin());
}

std::string describe_example(const plan::DataShape::Example& example, const char* noun) {
  if (!example.has_value()) return example.file() + " gives measurements here; a table's categorical inputs give ids";
  if (!example.has_sample()) return fmt::format("{} has the {} {}", example.file(), noun, example.value());
  return fmt::format("{}: sample {} has the {} {}", example.file(), example.sample(), noun, example.value());
}

int feature_dimension(const TensorSpec& spec) {
  return spec.layout == Layout::kChannelsLast ? 1 : static_cast<int>(spec.shape.size()) - 1;
}

std::vector<Sharding> by_batch(size_t parameters) {
  return {{proto::Partition::BATCH, 0, 0, std::vector(parameters, Sharding::kWhole)}};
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
  return {.layer = std::move(layer),
          .output = {input.shape, input.layout},
          .input_layout = input.layout,
          .shardings = independent_along(static_cast<int>(input.shape.size()), feature_dimension(input))};
}

void write_linear(Script& script, const Tensor& y, const Linear& linear) {
  const Tensor x = linear.x.rows();
  script.emplace_back(
      op::Matmul{.out = y.rows(), .a = x, .b = linear.weight.rows(x.size(1)).transposed(), .bias = linear.bias});
}

void write_linear_gradients(Script& script, const Linear& gradients, const Tensor& y_gradient, const Linear& linear) {
  const Tensor x = linear.x.rows();
  const Tensor gradient = y_gradient.rows();
  if (gradients.x)
    script.emplace_back(op::Matmul{.out = gradients.x.rows(), .a = gradient, .b = linear.weight.rows(x.size(1))});
  if (gradients.bias) script.emplace_back(op::SumRows{gradients.bias, gradient});
  if (gradients.weight) {
    script.emplace_back(op::Matmul{.out = gradients.weight.rows(x.size(1)), .a = gradient.transposed(), .b = x});
  }
}

void GradientSum::add_term(Script& script) {
  if (!result_) return;
  const Tensor earlier = std::exchange(result_, begun_ ? Tensor::like(term_) : term_);
  if (std::exchange(begun_, true)) script.emplace_back(op::Sum{result_, {earlier, term_}});
}

void add_linear_weights(LayerDefinition& definition, const Shape& weight, bool use_bias, int features) {
  definition.parameters = {weight_spec("weight", weight)};
  if (use_bias) definition.parameters.push_back(bias_spec("bias", weight[0]));
  const int64_t fan_in = element_count(weight) / weight[0];
  definition.products = static_cast<double>(definition.output.sample_size()) * static_cast<double>(fan_in);
  definition.shardings = {{proto::Partition::BATCH, 0, 0, {Sharding::kWhole, Sharding::kWhole}},
                          {proto::Partition::OUTPUT, Sharding::kWhole, features, {0, 0}},
                          {proto::Partition::INPUT, features, Sharding::kPartial, {1, Sharding::kFirstPart}}};
}

}  // namespace weft
