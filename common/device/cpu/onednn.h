#pragma once

#include "common/device/device.h"

// The operations that oneDNN runs, in every size.
namespace weft::cpu::onednn {

// Whether this processor has instructions for it. If so, the factors of products and convolutions may be kBFloat16.
bool multiplies_bfloat16();
bool has_matrix_units();
bool uses_avx512();

Kernel compile(const op::Copy& op);
// Without an update.
Kernel compile(const op::Matmul& op);
Kernel compile(const op::Convolve& op);
Kernel compile(const op::ConvolveInputGradient& op);
Kernel compile(const op::ConvolveWeightGradient& op);

}  // namespace weft::cpu::onednn
