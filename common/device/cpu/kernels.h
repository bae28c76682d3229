#pragma once

#include "common/device/cpu/onednn.h"

// One overload for each operation. Kernels use the calling thread's OpenMP team.
namespace weft::cpu {

inline Kernel compile(const op::Copy& op) { return onednn::compile(op); }
Kernel compile(const op::Sum& op);
Kernel compile(const op::SumRows& op);
Kernel compile(const op::Activate& op);
Kernel compile(const op::ActivationGradient& op);
Kernel compile(const op::Update& op);
Kernel compile(const op::Matmul& op);
Kernel compile(const op::Convolve& op);
Kernel compile(const op::ConvolveInputGradient& op);
Kernel compile(const op::ConvolveWeightGradient& op);
Kernel compile(const op::Pool& op);
Kernel compile(const op::PoolGradient& op);
Kernel compile(const op::SoftmaxLoss& op);

bool accepts(const op::Matmul& op);

}  // namespace weft::cpu
