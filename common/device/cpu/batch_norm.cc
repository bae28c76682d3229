// Batch norm, on a matrix of [row, channel].
#include <numeric>

#include "common/device/cpu/kernels.h"
#include "common/device/cpu/parallel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "common/device/cpu/batch_norm.cc"
#include <hwy/foreach_target.h>

#include "common/device/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace weft::cpu::HWY_NAMESPACE {
namespace {

// Calls body(a block of rows, channel, lanes) for each vector of channels. A block stays in the L1 cache, so that each
// channel's constants and sums can stay in registers.
template <class Body>
HWY_INLINE void for_each_column(Range rows, int64_t channels, const Body& body) {
  const int64_t height = std::clamp<int64_t>(2048 / channels, 8, 64);
  for (int64_t first = rows.begin; first < rows.end; first += height) {
    const Range block{first, std::min(rows.end, first + height)};
    for_each_vector({0, channels}, [&](int64_t channel, auto lanes) { body(block, channel, lanes); });
  }
}

HWY_INLINE void add_to(double* sums, V terms, int64_t count) {
  HWY_ALIGN float lanes[kLanes];
  hn::Store(terms, Floats(), lanes);
  if (count >= kLanes) {
    for (int64_t i = 0; i < kLanes; ++i) sums[i] += lanes[i];
  } else {
    for (int64_t i = 0; i < count; ++i) sums[i] += lanes[i];
  }
}

// Sums of distances from the first row, and of their squares. From zero, a large mean would drown the variance.
void sum_distances(const op::ChannelMoments& op, Range rows, double* sums) {
  const int64_t channels = op.in.size(1);
  const float* in = op.in.data();
  for_each_column(rows, channels, [&](Range block, int64_t channel, auto lanes) {
    const V origin = lanes.load(in + channel);
    V sum = splat(0);
    V squares = splat(0);
    for (int64_t row = block.begin; row < block.end; ++row) {
      const V distance = lanes.load(in + row * channels + channel) - origin;
      sum += distance;
      squares += distance * distance;
    }
    add_to(sums + channel, sum, channels - channel);
    add_to(sums + channels + channel, squares, channels - channel);
  });
}

// A vector of channels' constants.
struct Scaling {
  HWY_INLINE Scaling(const op::ChannelScaling& of, int64_t channel, auto lanes)
      : mean(lanes.load(of.mean.data() + channel)),
        inverse_deviation(splat(1) / square_root(lanes.load(of.variance.data() + channel) + splat(of.epsilon))),
        gain(inverse_deviation * lanes.load(of.weight.data() + channel)) {}

  V mean, inverse_deviation, gain;
};

void normalise_channels(const op::NormaliseChannels& op, Range rows) {
  const int64_t channels = op.of.in.size(1);
  const float* in = op.of.in.data();
  const float* addend = op.addend.data();
  float* out = op.out.data();
  with_activation(op.activation, [&](auto kind) {
    for_each_column(rows, channels, [&](Range block, int64_t channel, auto lanes) {
      const Scaling by(op.of, channel, lanes);
      const V bias = lanes.load(op.bias.data() + channel);
      for (int64_t at = block.begin * channels + channel; at < block.end * channels; at += channels) {
        V result = (lanes.load(in + at) - by.mean) * by.gain + bias;
        if (addend != nullptr) result += lanes.load(addend + at);
        lanes.store(activate<decltype(kind)::value>(result), out + at);
      }
    });
  });
}

void sum_gradients(const op::ChannelGradientSums& op, Range rows, double* sums) {
  const int64_t channels = op.of.in.size(1);
  const float* in = op.of.in.data();
  const float* gradient = op.gradient.data();
  for_each_column(rows, channels, [&](Range block, int64_t channel, auto lanes) {
    const Scaling by(op.of, channel, lanes);
    V weighted = splat(0);
    V plain = splat(0);
    for (int64_t at = block.begin * channels + channel; at < block.end * channels; at += channels) {
      weighted += lanes.load(gradient + at) * (lanes.load(in + at) - by.mean);
      plain += lanes.load(gradient + at);
    }
    add_to(sums + channel, weighted * by.inverse_deviation, channels - channel);
    add_to(sums + channels + channel, plain, channels - channel);
  });
}

void normalise_channels_gradient(const op::NormaliseChannelsGradient& op, Range rows) {
  const int64_t channels = op.of.in.size(1);
  const float* in = op.of.in.data();
  const float* gradient = op.gradient.data();
  const float* sums = op.sums.data();
  float* out = op.out.data();
  const V each = splat(1 / static_cast<float>(op.rows));
  for_each_column(rows, channels, [&](Range block, int64_t channel, auto lanes) {
    const Scaling by(op.of, channel, lanes);
    const V slope = sums != nullptr ? lanes.load(sums + channel) * each * by.inverse_deviation : splat(0);
    const V mean_gradient = sums != nullptr ? lanes.load(sums + channels + channel) * each : splat(0);
    for (int64_t at = block.begin * channels + channel; at < block.end * channels; at += channels) {
      const V own = lanes.load(gradient + at) - mean_gradient - (lanes.load(in + at) - by.mean) * slope;
      lanes.store(own * by.gain, out + at);
    }
  });
}

}  // namespace
}  // namespace weft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace weft::cpu {

HWY_EXPORT(sum_distances);
HWY_EXPORT(normalise_channels);
HWY_EXPORT(sum_gradients);
HWY_EXPORT(normalise_channels_gradient);

Kernel compile(const op::ChannelMoments& op) {
  const int64_t channels = op.in.size(1);
  return summing(op, HWY_DYNAMIC_POINTER(sum_distances), op.in.size(0), channels, 2 * channels,
                 [=](const double* sums) {
                   const auto rows = static_cast<double>(op.in.size(0));
                   for (int64_t i = 0; i < channels; ++i) {
                     const double distance = sums[i] / rows;
                     op.moments.data()[i] = static_cast<float>(op.in.data()[i] + distance);
                     op.moments.data()[channels + i] =
                         static_cast<float>(std::max(sums[channels + i] / rows - distance * distance, 0.0));
                   }
                 });
}

Kernel compile(const op::PoolMoments& op) {
  const auto total = static_cast<double>(std::reduce(op.rows.begin(), op.rows.end()));
  return {[op, total](std::byte*) {
    const int64_t channels = op.moments.size(1);
    for (int64_t i = 0; i < channels; ++i) {
      const auto mean_of = [&](const auto& term) {
        double sum = 0;
        for (size_t part = 0; part < op.parts.size(); ++part) {
          sum +=
              static_cast<double>(op.rows[part]) * term(op.parts[part].data()[i], op.parts[part].data()[channels + i]);
        }
        return sum / total;
      };
      const double mean = mean_of([](double own, double) { return own; });
      op.moments.data()[i] = static_cast<float>(mean);
      op.moments.data()[channels + i] = static_cast<float>(
          mean_of([&](double own, double variance) { return variance + (own - mean) * (own - mean); }));
    }
  }};
}

Kernel compile(const op::NormaliseChannels& op) {
  return over_ranges(op, HWY_DYNAMIC_POINTER(normalise_channels), op.of.in.size(0), op.of.in.size(1));
}

Kernel compile(const op::ChannelGradientSums& op) {
  return summing(op, HWY_DYNAMIC_POINTER(sum_gradients), op.of.in.size(0), op.of.in.size(1), op.sums.count(),
                 [out = op.sums](const double* sums) { std::copy_n(sums, out.count(), out.data()); });
}

Kernel compile(const op::NormaliseChannelsGradient& op) {
  return over_ranges(op, HWY_DYNAMIC_POINTER(normalise_channels_gradient), op.of.in.size(0), op.of.in.size(1));
}

}  // namespace weft::cpu
#endif
