// Matrix products and convolutions: the libraries' work, and whatever must come before and after it.
#include <utility>

#include "common/device/cuda/convolutions.h"
#include "common/device/cuda/kernels.h"
#include "common/device/cuda/products.h"

namespace weft::cuda {
namespace {

using enum Convolution::Side;

Matrix matrix_of(const Tensor& tensor) {
  const bool transposed = tensor.strides()[1] != 1;
  // A single row's stride is arbitrary, but the library checks it.
  return {tensor, std::max(tensor.strides()[transposed ? 1 : 0], tensor.size(transposed ? 0 : 1)), transposed};
}

// Where the library puts a result, which it gives in fp32.
float* exact_place(Launcher& launcher, const Tensor& result) {
  return result.type() == DataType::kFloat32 ? result.data() : launcher.take(result.count());
}

void finish(Launcher& launcher, const Tensor& out, const float* exact, const Tensor& bias, Activation activation) {
  if (!bias && activation == Activation::kNone && out.type() == DataType::kFloat32) return;
  add_bias(launcher, out, exact, bias.data(), activation, out.count() / out.size(1), out.size(1));
}

Strided channels_last(const Place& place, const Shape& shape) {
  return {place, dense_strides(shape, Layout::kChannelsLast)};
}

// `tensors` are by side, and `result` is where the one that is made goes.
void convolve(Launcher& launcher, Convolution::Side made, const std::array<Tensor, 3>& tensors, float* result,
              const Window& window) {
  Convolution convolution{made, {}, {}, window};
  for (size_t side = 0; side < 3; ++side) {
    convolution.shapes[side] = tensors[side].shape();
    convolution.places[side] = side == made ? Place(result) : Place(tensors[side]);
  }
  const Tensor& weight = tensors[kWeight];
  const Strided stored{convolution.places[kWeight], weight.strides()};
  const bool reorders = weight.size(1) > 1 && weight.size(2) * weight.size(3) > 1;
  if (reorders) convolution.places[kWeight].address = launcher.take(weight.count());
  const Strided reordered = channels_last(convolution.places[kWeight], weight.shape());
  if (reorders && made != kWeight) copy(launcher, weight.shape(), reordered, stored);

  // cuDNN makes fp32 from bfloat16 only for some sizes. TF32 holds the same numbers exactly, on the same tensor cores.
  if (launcher.bfloat16 && !launcher.convolutions.offers(convolution)) {
    convolution.loose = true;
    for (size_t side = 0; side < 3; ++side) {
      if (side == made) continue;
      const int64_t count = tensors[side].count();
      const Place narrow = std::exchange(convolution.places[side], launcher.take(count));
      copy(launcher, {count}, {convolution.places[side], {1}}, {narrow, {1}});
    }
  }
  launcher.convolutions.convolve(launcher, convolution);
  if (reorders && made == kWeight) copy(launcher, weight.shape(), stored, reordered);
}

}  // namespace

void launch(Launcher& launcher, const op::Matmul& op) {
  float* exact = exact_place(launcher, op.out);
  const Product plain{
      op.a.size(0), op.b.size(1), op.a.size(1), matrix_of(op.a), matrix_of(op.b), {exact, op.b.size(1)}, 1, op.addend};
  Product fused = plain;
  fused.bias = op.bias;
  fused.relu = op.activation == Activation::kRelu;
  // The library reads a bias as vectors, whatever it is told.
  const bool fuses = fused.bias.alignment() == 16 && launcher.products.offers(fused);
  launcher.products.multiply(launcher, fuses ? fused : plain);
  finish(launcher, op.out, exact, fuses ? Tensor() : op.bias, fuses && fused.relu ? Activation::kNone : op.activation);
}

void launch(Launcher& launcher, const op::Convolve& op) {
  float* exact = exact_place(launcher, op.out);
  convolve(launcher, kOutput, {op.in, op.weight, op.out}, exact, op.window);
  finish(launcher, op.out, exact, op.bias, op.activation);
}

void launch(Launcher& launcher, const op::ConvolveInputGradient& op) {
  convolve(launcher, kInput, {op.out, op.weight, op.gradient}, op.out.data(), op.window);
}

void launch(Launcher& launcher, const op::ConvolveWeightGradient& op) {
  convolve(launcher, kWeight, {op.in, op.weight_gradient, op.gradient}, op.weight_gradient.data(), op.window);
  const int64_t channels = op.gradient.size(1);
  if (op.bias_gradient)
    sum_rows(launcher, op.bias_gradient.data(), op.gradient, op.gradient.count() / channels, channels);
}

}  // namespace weft::cuda
