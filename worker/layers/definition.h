#pragma once

#include <memory>
#include <optional>
#include <string>

#include "common/job/field_error.h"
#include "proto/layers.pb.h"
#include "proto/plan.pb.h"
#include "worker/layers/layer.h"

namespace weft {

// A whole tensor, batch included.
struct TensorSpec {
  Shape shape;
  Layout layout = Layout::kRowMajor;
  // The data's field, if these are still its own numbers, at most rearranged.
  const plan::DataShape::Field* field = nullptr;

  // None for a loss's output.
  int64_t sample_size() const { return shape.empty() ? 0 : element_count(shape) / shape[0]; }
};

struct ParameterSpec {
  // Which of a layer's settings it takes, if either.
  enum class Role : uint8_t { kWeight, kBias, kAverage, kCarriedState };

  std::string name;
  Shape shape;
  Role role = Role::kWeight;
  // Unless the job sets another; by default, zeros. The elements `ones` then start at one.
  proto::Init init;
  Range ones;
  // How the layer and its shardings see it, if not as `shape`.
  Shape piece_shape;
  double average_rate = 0;
  // For a table whose gradient comes by touched row.
  int64_t rows_per_sample = 0;

  const Shape& seen_as() const { return piece_shape.empty() ? shape : piece_shape; }
};

// A Glorot-uniform matrix or kernel, a bias of zeros, and a scale of ones.
ParameterSpec weight_spec(std::string name, Shape shape);
ParameterSpec bias_spec(std::string name, int64_t size);
ParameterSpec scale_spec(std::string name, int64_t size);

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
  // How many things are divided, if not the input's or else the output's positions along that dimension. Every
  // dimension that is cut is a multiple of it.
  int64_t length = 0;
};

struct LossSpec {
  enum class Kind : uint8_t { kClasses, kBinary, kNumbers };

  Kind kind;
  double weight;
  // The data's field with the labels, and how many a sample has.
  int field;
  int64_t targets;
  int64_t classes = 0;
  // Empty for equal ones.
  std::vector<float> class_weights;
};

// A layer that has been checked against its inputs.
struct LayerDefinition {
  std::shared_ptr<const Layer> layer;
  // Empty for a loss, which ends its branch and takes the labels as a further input.
  TensorSpec output;
  // The layout in which it reads every input.
  Layout input_layout = Layout::kRowMajor;
  std::vector<ParameterSpec> parameters;
  // The first is by batch.
  std::vector<Sharding> shardings;
  std::optional<LossSpec> loss;
  // It reads its input as whole numbers; it takes the padding mask as a further input.
  bool reads_ids = false, reads_mask = false;
  // If above zero, it needs each run of this many samples in one micro-batch.
  int64_t samples_together = 0;
  // Multiplications for a sample's forward pass, beyond a visit to each number.
  double products = 0;

  // Set if a step's output depends on its time or on earlier steps, but never on later ones, and the layer can take a
  // sequence a stretch at a time: the widths of what it must then remember of each step.
  std::optional<std::vector<int64_t>> remembers;

  // Whether its parts may exchange statistics.
  bool has_exchanges() const { return samples_together > 0 || loss; }
};

// What a layer is defined from.
struct LayerRequest {
  const proto::Layer& config;
  // `dense layer "fc1"`, for messages.
  std::string title;
  std::vector<TensorSpec> inputs;
  const plan::DataShape& data;
  bool frozen = false;
  // Of its own random numbers.
  uint64_t random_key = 0;

  const TensorSpec& only_input() const;
  // The only input, which must be [batch, channels, height, width]; or [batch, time, features].
  const Shape& images() const;
  const Shape& sequences() const;
  // The first of two or more inputs of one shape.
  const TensorSpec& alike_inputs() const;
  // Whether the data has padding. The only input must then have its steps.
  bool has_mask() const;

  template <class... Args>
  [[noreturn]] void refuse(fmt::format_string<Args...> format, Args&&... args) const {
    throw FieldError(config, "", "{} {}", title, fmt::format(format, std::forward<Args>(args)...));
  }
};

// "[batch, 3, 32, 32]".
std::string describe_batch(const Shape& shape);

// The position of the data's field of this name, or -1.
int find_field(const plan::DataShape& data, std::string_view name);

inline bool is_input(const plan::DataShape::Field& field) { return field.name() != "label" && field.name() != "mask"; }

// "x.npy: sample 3 has the id 7".
std::string describe_example(const plan::DataShape::Example& example, const char* noun);

// The channels of images, and otherwise the last.
int feature_dimension(const TensorSpec& spec);

// For a layer that can be cut only by batch, and whose parts all need every parameter.
std::vector<Sharding> by_batch(size_t parameters = 0);

// The shardings of a layer without weights that treats each position along the first `dimensions` on its own.
// `features` is the one that OUTPUT and INPUT cut.
std::vector<Sharding> independent_along(int dimensions, int features);
LayerDefinition element_wise(std::shared_ptr<const Layer> layer, const TensorSpec& input);

// Gives the definition a Glorot-uniform weight of shape [outputs, inputs, ...], perhaps a bias, and the shardings of
// a linear map over the dimension `features`.
void add_linear_weights(LayerDefinition& definition, const Shape& weight, bool use_bias, int features);

// y[..., units] = x[..., inputs] weight[units, inputs]^T + bias[units], or whichever of its gradients are not "none".
// The weight and the bias may have any shape with those numbers in that order.
struct Linear {
  Tensor x, weight, bias;
};
void write_linear(Script& script, const Tensor& y, const Linear& linear);
void write_linear_gradients(Script& script, const Linear& gradients, const Tensor& y_gradient, const Linear& linear);

// Adds up a gradient a term at a time, which lets each addition join the product that made the term. The result
// replaces the tensor that it was given. If that is "none", so is every term.
class GradientSum {
 public:
  explicit GradientSum(Tensor& result) : result_(result) {}

  Tensor new_term() { return term_ = result_ ? Tensor::like(result_) : Tensor(); }
  void add_term(Script& script);

 private:
  Tensor& result_;
  Tensor term_;
  bool begun_ = false;
};

// The call's bias or its gradient, from the second of the tensors, or "none".
inline Tensor bias_in(const std::vector<Tensor>& tensors) { return tensors.size() > 1 ? tensors[1] : Tensor(); }

// The padding mask of a layer that has one input of its own, or "none".
inline Tensor mask_in(const Call& call) { return call.inputs.size() > 1 ? call.inputs[1] : Tensor(); }

}  // namespace weft
