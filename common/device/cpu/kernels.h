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
Kernel compile(const op::AddRow& op);
Kernel compile(const op::SumSquares& op);
Kernel compile(const op::Multiply& op);
Kernel compile(const op::Dropout& op);
Kernel compile(const op::ChannelMoments& op);
Kernel compile(const op::PoolMoments& op);
Kernel compile(const op::NormaliseChannels& op);
Kernel compile(const op::ChannelGradientSums& op);
Kernel compile(const op::NormaliseChannelsGradient& op);
Kernel compile(const op::NormaliseRows& op);
Kernel compile(const op::NormaliseRowsGradient& op);
Kernel compile(const op::LocalResponse& op);
Kernel compile(const op::Softmax& op);
Kernel compile(const op::SoftmaxGradient& op);
Kernel compile(const op::GatherRows& op);
Kernel compile(const op::ScatterRows& op);
Kernel compile(const op::MergeRows& op);
Kernel compile(const op::PoolSteps& op);
Kernel compile(const op::Rotate& op);
Kernel compile(const op::Attend& op);
Kernel compile(const op::AttendGradient& op);
Kernel compile(const op::Recur& op);
Kernel compile(const op::RecurGradient& op);
Kernel compile(const op::SummariseScores& op);
Kernel compile(const op::ClassLoss& op);
Kernel compile(const op::PointLoss& op);

Kernel compile_in_bfloat16(const op::Copy& op);
Kernel compile_in_bfloat16(const op::Matmul& op);
Kernel compile_in_bfloat16(const op::Convolve& op);
Kernel compile_in_bfloat16(const op::ConvolveInputGradient& op);
Kernel compile_in_bfloat16(const op::ConvolveWeightGradient& op);
Kernel compile_in_bfloat16(const op::Recur& op);
Kernel compile_in_bfloat16(const op::RecurGradient& op);

// Weft's own product, which can round its factors as it reads them.
Kernel compile_tiled(const op::Matmul& op, bool rounds);

bool accepts(const op::Matmul& op);
// For an operation with kBFloat16 tensors.
bool takes_bfloat16(const Operation& operation);

// A table's rows lie far apart, so kernels fetch the start of the one that they will need this many rows later.
constexpr int64_t kRowsAhead = 8;
inline void prefetch_row(const float* row, int64_t width) {
  for (int64_t i = 0; i < std::min<int64_t>(width, 64); i += 16) __builtin_prefetch(row + i);
}

}  // namespace weft::cpu
