#pragma once

#include <array>
#include <optional>
#include <variant>
#include <vector>

#include "common/device/update_rule.h"
#include "common/tensor/tensor.h"

// Everything that a device can be asked to compute, as plain data. Layers write these down; the program fuses them,
// places their tensors and has the device compile them. Tensors are dense and not empty unless a comment says
// otherwise, and images are channels-last.
namespace weft {

enum class Activation : uint8_t { kNone, kRelu, kSigmoid, kTanh };

// Each is {height, width}.
struct Window {
  std::array<int64_t, 2> kernel;
  std::array<int64_t, 2> stride;
  std::array<int64_t, 2> pad;
};

// The tensors that an operation touches. Some may be "none".
struct Operands {
  std::vector<Tensor*> reads;
  std::vector<Tensor*> writes;
};

namespace op {

// Any strides, on both sides.
struct Copy {
  Tensor out, in;
};

// The terms are added in order. With none, `out` is zero.
struct Sum {
  Tensor out;
  std::vector<Tensor> terms;
};

// out[j] = sum over i of in[i, j].
struct SumRows {
  Tensor out, in;
};

struct Activate {
  Tensor out, in;
  Activation kind;
};

// out = gradient * f'(x), given y = f(x).
struct ActivationGradient {
  Tensor out, gradient, y;
  Activation kind;
};

// Applies the rule to the sum of the shares, taken in order.
struct Update {
  Tensor value;
  std::vector<Tensor> state;
  std::vector<Tensor> shares;
  // An UpdateScalars.
  Tensor scalars;
  UpdateRule rule;
};

// out[m, n] = a[m, k] b[k, n] + bias[n]. Either factor may be a transposed view.
struct Matmul {
  Tensor out, a, b, bias;
  Activation activation = Activation::kNone;
  // If set, the result is this update's only share and is never stored.
  std::optional<Update> update;
};

// The weight is row-major [out channels, in channels, height, width].
struct Convolve {
  Tensor out, in, weight, bias;
  Window window;
  Activation activation = Activation::kNone;
};

struct ConvolveInputGradient {
  Tensor out, gradient, weight;
  Window window;
};

struct ConvolveWeightGradient {
  Tensor weight_gradient, bias_gradient, gradient, in;
  Window window;
};

enum class Pooling : uint8_t { kMax, kAverage };

struct Pool {
  Tensor out, in;
  // If wanted, where each maximum was first found in its window, as row * kernel width + column.
  Tensor choices;
  Window window;
  Pooling kind;
};

struct PoolGradient {
  Tensor out, gradient, choices;
  Window window;
  Pooling kind;
};

// Over the rows of `logits` whose label is not -1: totals = {sum of cross-entropies, rows classified rightly} and,
// if wanted, gradient = (softmax - one-hot) * weight * scale[0]. Other rows get a zero gradient.
struct SoftmaxLoss {
  Tensor totals, gradient, logits, labels, scale;
  float weight;
};

}  // namespace op

using Operation = std::variant<op::Copy, op::Sum, op::SumRows, op::Activate, op::ActivationGradient, op::Update,
                               op::Matmul, op::Convolve, op::ConvolveInputGradient, op::ConvolveWeightGradient,
                               op::Pool, op::PoolGradient, op::SoftmaxLoss>;

Operands operands_of(Operation& operation);

}  // namespace weft
