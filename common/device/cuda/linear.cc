// Matrix products and convolutions: the libraries' work, and whatever must come before and after it.
#include <ranges>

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

// Of one with channels in its second dimension.
int64_t row_stride_of(const Tensor& result) {
  return result.shape().size() == 2 ? std::max(result.strides()[0], result.size(1)) : result.size(1);
}

// Where the library puts a result, which it gives in fp32.
Matrix exact_place(Launcher& launcher, const Tensor& result) {
  return {result.type() == DataType::kFloat32 ? result.data() : launcher.take(result.count()), row_stride_of(result)};
}

void finish(Launcher& launcher, const Tensor& out, const Matrix& exact, const Tensor& bias, Activation activation) {
  if (!bias && activation == Activation::kNone && exact.place.address == out.data()) return;
  add_bias(launcher, {out, {row_stride_of(out)}}, {exact.place, {exact.stride}}, bias.data(), activation,
           out.count() / out.size(1), out.size(1));
}

// cuDNN makes fp32 from bfloat16 only for some sizes. TF32 holds the same numbers exactly, on the same tensor cores.
// The widened factors are yet to be placed.
Convolution for_library(Launcher& launcher, Convolution convolution) {
  if (!launcher.bfloat16 || launcher.convolutions.offers(convolution)) return convolution;
  convolution.loose = true;
  for (Place& place : convolution.places) place = place.type == DataType::kBFloat16 ? Place() : place;
  return convolution;
}

void convolve_by_library(Launcher& launcher, const Convolution& wanted) {
  Convolution convolution = for_library(launcher, wanted);
  for (auto&& [place, given, shape] : std::views::zip(convolution.places, wanted.places, wanted.shapes)) {
    if (place.type == given.type) continue;
    const int64_t count = element_count(shape);
    place.address = launcher.take(count);
    copy(launcher, {count}, {place, {1}}, {given, {1}});
  }
  launcher.convolutions.convolve(launcher, convolution);
}

using Route = void (*)(Launcher&, const Convolution&);

Route fastest_route(Launcher& launcher, const Convolution& convolution) {
  if (!can_unfold(convolution)) return convolve_by_library;
  const bool is_pointwise = convolution.window.kernel == std::array<int64_t, 2>{1, 1};
  if (is_pointwise || !launcher.convolutions.offers(for_library(launcher, convolution))) return convolve_unfolded;
  std::array<Route, 2> routes{convolve_by_library, convolve_unfolded};
  // cuDNN's fast kernels want channels in eights.
  if (convolution.shapes[kInput][1] < 8) std::ranges::reverse(routes);
  const auto trial = [&](const Tuner::StandIn& stand_in) {
    const Convolution tried = convolution.with_stand_ins(stand_in);
    Launcher own = launcher;
    for (const Route route : routes) {
      own.taken = 0;
      route(own, tried);
    }
    own.scratch = static_cast<std::byte*>(stand_in({}, ceil_div(static_cast<int64_t>(own.peak), 4)));
    own.rehearses = false;
    own.taken = 0;
    return [=](size_t way) {
      Launcher fresh = own;
      routes[way](fresh, tried);
    };
  };
  return routes[launcher.tuner.choose("route of " + convolution.name(), convolution.products(), routes.size(), trial)];
}

// `tensors` are by side, and `result` is where the one that is made goes. use_card_forms has made a weight
// channels-last.
void convolve(Launcher& launcher, Convolution::Side made, const std::array<Tensor, 3>& tensors, const Place& result,
              const Window& window) {
  Convolution convolution{made, {}, {}, window};
  for (size_t side = 0; side < 3; ++side) {
    convolution.shapes[side] = tensors[side].shape();
    convolution.places[side] = side == made ? result : Place(tensors[side]);
  }
  fastest_route(launcher, convolution)(launcher, convolution);
}

}  // namespace

void launch(Launcher& launcher, const op::Matmul& op) {
  const Matrix exact = exact_place(launcher, op.out);
  const Product plain{op.a.size(0), op.b.size(1), op.a.size(1), matrix_of(op.a), matrix_of(op.b), exact, 1, op.addend};
  Product fused = plain;
  fused.bias = op.bias;
  fused.relu = op.activation == Activation::kRelu;
  // The library reads a bias as vectors, whatever it is told.
  const bool fuses = fused.bias.alignment() == 16 && launcher.products.offers(fused);
  launcher.products.multiply(launcher, fuses ? fused : plain);
  finish(launcher, op.out, exact, fuses ? Tensor() : op.bias, fuses && fused.relu ? Activation::kNone : op.activation);
}

void launch(Launcher& launcher, const op::Convolve& op) {
  const Matrix exact = exact_place(launcher, op.out);
  convolve(launcher, kOutput, {op.in, op.weight, op.out}, exact.place, op.window);
  finish(launcher, op.out, exact, op.bias, op.activation);
}

void launch(Launcher& launcher, const op::ConvolveInputGradient& op) {
  convolve(launcher, kInput, {op.out, op.weight, op.gradient}, op.out.data(), op.window);
}

void launch(Launcher& launcher, const op::ConvolveWeightGradient& op) {
  const Tensor& out = op.weight_gradient;
  const Tensor made(out.shape(), Layout::kChannelsLast);
  const bool reorders = !out.laid_out_like(made);
  float* place = reorders ? launcher.take(out.count()) : out.data();
  convolve(launcher, kWeight, {op.in, out, op.gradient}, place, op.window);
  if (reorders) copy(launcher, out.shape(), {out, out.strides()}, {place, made.strides()});
  const int64_t channels = op.gradient.size(1);
  if (op.bias_gradient)
    sum_rows(launcher, op.bias_gradient.data(), op.gradient, op.gradient.count() / channels, channels);
}

}  // namespace weft::cuda
