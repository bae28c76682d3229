#include "common/device/cpu/convolution.h"

#include "common/device/cpu/kernels.h"

namespace weft::cpu {
namespace {

Kernel compile_fastest(const auto& op, const Tensor& weight, const Convolution& convolution) {
  const bool plain =
      convolution.window.dilation == std::array<int64_t, 2>{1, 1} && weight.size(1) == convolution.in_channels;
  if (!plain) return onednn::compile(op);
  if (winograd::suits(convolution)) return winograd::compile(op);
  if constexpr (requires { patches::compile(op); }) {
    if (patches::suits(convolution)) return patches::compile(op);
  }
  return onednn::compile(op);
}

}  // namespace

Kernel compile(const op::Convolve& op) {
  return compile_fastest(op, op.weight, Convolution::of(op.in, op.out, op.window));
}

Kernel compile(const op::ConvolveInputGradient& op) {
  return compile_fastest(op, op.weight, Convolution::of(op.out, op.gradient, op.window));
}

Kernel compile(const op::ConvolveWeightGradient& op) {
  return compile_fastest(op, op.weight_gradient, Convolution::of(op.in, op.gradient, op.window));
}

}  // namespace weft::cpu
