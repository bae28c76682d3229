#pragma once

#include "common/device/cuda/launcher.h"

// One overload for each operation.
namespace weft::cuda {

void launch(Launcher& launcher, const op::Copy& op);
void launch(Launcher& launcher, const op::Sum& op);
void launch(Launcher& launcher, const op::SumRows& op);
void launch(Launcher& launcher, const op::AddRow& op);
void launch(Launcher& launcher, const op::SumSquares& op);
void launch(Launcher& launcher, const op::Multiply& op);
void launch(Launcher& launcher, const op::Activate& op);
void launch(Launcher& launcher, const op::ActivationGradient& op);
void launch(Launcher& launcher, const op::Dropout& op);
void launch(Launcher& launcher, const op::Update& op);
void launch(Launcher& launcher, const op::Matmul& op);
void launch(Launcher& launcher, const op::Convolve& op);
void launch(Launcher& launcher, const op::ConvolveInputGradient& op);
void launch(Launcher& launcher, const op::ConvolveWeightGradient& op);
void launch(Launcher& launcher, const op::Pool& op);
void launch(Launcher& launcher, const op::PoolGradient& op);
void launch(Launcher& launcher, const op::ChannelMoments& op);
void launch(Launcher& launcher, const op::PoolMoments& op);
void launch(Launcher& launcher, const op::NormaliseChannels& op);
void launch(Launcher& launcher, const op::ChannelGradientSums& op);
void launch(Launcher& launcher, const op::NormaliseChannelsGradient& op);
void launch(Launcher& launcher, const op::NormaliseRows& op);
void launch(Launcher& launcher, const op::NormaliseRowsGradient& op);
void launch(Launcher& launcher, const op::LocalResponse& op);
void launch(Launcher& launcher, const op::Softmax& op);
void launch(Launcher& launcher, const op::SoftmaxGradient& op);
void launch(Launcher& launcher, const op::GatherRows& op);
void launch(Launcher& launcher, const op::ScatterRows& op);
void launch(Launcher& launcher, const op::MergeRows& op);
void launch(Launcher& launcher, const op::PoolSteps& op);
void launch(Launcher& launcher, const op::Rotate& op);
void launch(Launcher& launcher, const op::Attend& op);
void launch(Launcher& launcher, const op::AttendGradient& op);
void launch(Launcher& launcher, const op::Recur& op);
void launch(Launcher& launcher, const op::RecurGradient& op);
void launch(Launcher& launcher, const op::SummariseScores& op);
void launch(Launcher& launcher, const op::ClassLoss& op);
void launch(Launcher& launcher, const op::PointLoss& op);

// Numbers in any layout.
struct Strided {
  Place place;
  Shape strides;
};

// Rounds or widens them if the types differ.
void copy(Launcher& launcher, const Shape& shape, const Strided& to, const Strided& from);
// out[row, column] = activation(in[row, column] + bias[column]). The bias may be null, and rows may have gaps.
void add_bias(Launcher& launcher, const Strided& out, const Strided& in, const float* bias, Activation activation,
              int64_t rows, int64_t columns);
void sum_rows(Launcher& launcher, float* out, Place in, int64_t rows, int64_t columns, const op::Prelude& prelude = {});

}  // namespace weft::cuda
