#pragma once

#include <memory>
#include <optional>
#include <string>

#include "common/job/field_error.h"
#include "proto/layers.pb.h"
#include "worker/layers/layer.h"

namespace weft {

// A whole tensor, batch included.
struct TensorSpec {
  Shape shape;
  Layout layout = Layout::kRowMajor;
};

struct ParameterSpec {
  std::string name;
  Shape shape;
  // Starting values are uniform within this distance of zero.
  double init_bound = 0;
};

// One way to divide a layer among workers. Each entry is the dimension of that tensor which is cut, or a special case.
struct Sharding {
  // Every part needs all of it.
  static constexpr int kWhole = -1;
  // Of the output: each part yields a term of a sum.
  static constexpr int kPartial = -2;
  // Of a parameter: the first part alone uses it.
  static constexpr int kFirstPart = -3;

  // What users call it. One without a name only serves to keep an input where it is.
  std::optional<proto::Partition::Kind> name;
  int input;
  int output;
  std::vector<int> parameters;
};

struct LossSpec {
  int64_t classes;
  double weight;
};

// A layer that has been checked against its inputs.
struct LayerDefinition {
  std::shared_ptr<const Layer> layer;
  // Empty for a loss, which ends its branch and takes the labels as a second input.
  TensorSpec output;
  // The layout in which it reads every input.
  Layout input_layout = Layout::kRowMajor;
  std::vector<ParameterSpec> parameters;
  // The first is by batch.
  std::vector<Sharding> shardings;
  std::optional<LossSpec> loss;
};

// What a layer is defined from.
struct LayerRequest {
  const proto::Layer& config;
  // `dense layer "fc1"`, for messages.
  std::string title;
  std::vector<TensorSpec> inputs;
  Shape labels;

  const TensorSpec& only_input() const;
  // The only input, which must be [batch, channels, height, width].
  const Shape& images() const;

  template <class... Args>
  [[noreturn]] void refuse(fmt::format_string<Args...> format, Args&&... args) const {
    throw FieldError(config, "", "{} {}", title, fmt::format(format, std::forward<Args>(args)...));
  }
};

// "[batch, 3, 32, 32]".
std::string describe_batch(const Shape& shape);

// The shardings of a layer without weights that treats each position along the first `dimensions` on its own.
// `features` is the one that OUTPUT and INPUT cut.
std::vector<Sharding> independent_along(int dimensions, int features);
LayerDefinition element_wise(std::shared_ptr<const Layer> layer, const TensorSpec& input);

// Gives the definition a Glorot-uniform weight of shape [outputs, inputs, ...], perhaps a bias, and the shardings of
// a linear map over the dimension `features`.
void add_linear_weights(LayerDefinition& definition, const Shape& weight, bool use_bias, int features);

// The call's bias or its gradient, from the second of the tensors, or "none".
inline Tensor bias_in(const std::vector<Tensor>& tensors) { return tensors.size() > 1 ? tensors[1] : Tensor(); }

}  // namespace weft
