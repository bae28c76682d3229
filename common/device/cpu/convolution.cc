#include "common/device/cpu/convolution.h"

#include "common/device/cpu/kernels.h"

namespace weft::cpu {
namespace {

Method fastest(const Tensor& weight, const Convolution& convolution, bool makes_weight) {
  const bool plain =
      convolution.window.dilation == std::array<int64_t, 2>{1, 1} && weight.size(1) == convolution.in_channels;
  if (plain && winograd::suits(convolution)) return Method::kWinograd;
  return plain && makes_weight && patches::suits(convolution) ? Method::kPatches : Method::kLibrary;
}

Kernel compile_fastest(const auto& op) {
  if constexpr (requires { patches::compile(op); }) {
    if (fastest_for(op) == Method::kPatches) return patches::compile(op);
  }
  return fastest_for(op) == Method::kWinograd ? winograd::compile(op, /*rounds=*/false) : onednn::compile(op);
}

}  // namespace

Method fastest_for(const op::Convolve& op) {
  return fastest(op.weight, Convolution::of(op.in, op.out, op.window), false);
}

Method fastest_for(const op::ConvolveInputGradient& op) {
  return fastest(op.weight, Convolution::of(op.out, op.gradient, op.window), false);
}

Method fastest_for(const op::ConvolveWeightGradient& op) {
  return fastest(op.weight_gradient, Convolution::of(op.in, op.gradient, op.window), true);
}

Kernel compile(const op::Convolve& op) { return compile_fastest(op); }
Kernel compile(const op::ConvolveInputGradient& op) { return compile_fastest(op); }
Kernel compile(const op::ConvolveWeightGradient& op) { return compile_fastest(op); }

}  // namespace weft::cpu
