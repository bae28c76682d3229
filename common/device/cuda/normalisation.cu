// Batch norm, layer norm, RMS norm and local response, on matrices of [row, channel].
#include <numeric>

#include "common/device/cuda/tools.cuh"

namespace weft::cuda {
namespace {

struct Scaling {
  explicit Scaling(const op::ChannelScaling& of)
      : in(of.in.data()),
        mean(of.mean.data()),
        variance(of.variance.data()),
        weight(of.weight.data()),
        epsilon(of.epsilon),
        channels(of.in.size(1)) {}

  WEFT_FUNCTOR float inverse_deviation(int64_t channel) const { return 1 / sqrtf(variance[channel] + epsilon); }
  WEFT_FUNCTOR float gain(int64_t channel) const { return inverse_deviation(channel) * weight[channel]; }

  const float *in, *mean, *variance, *weight;
  float epsilon;
  int64_t channels;
};

// The sum of term(column) over the `size` columns from `first` that lie in the row.
template <class Term>
WEFT_FUNCTOR float window_sum(int64_t first, int64_t size, int64_t columns, Term term) {
  float sum = 0;
  for (int64_t column = std::max<int64_t>(first, 0); column < std::min(first + size, columns); ++column)
    sum += term(column);
  return sum;
}

}  // namespace

void launch(Launcher& launcher, const op::ChannelMoments& op) {
  const int64_t rows = op.in.size(0);
  const int64_t channels = op.in.size(1);
  const float* in = op.in.data();
  float* moments = op.moments.data();
  // Distances from the first row. From zero, a large mean would drown the variance.
  const auto term = [=] __device__(int64_t row, int64_t channel) {
    const float distance = in[row * channels + channel] - in[channel];
    return Pair{distance, distance * distance};
  };
  sum_columns(launcher, rows, channels, term, [=] __device__(int64_t channel, double sum, double squares) {
    const double distance = sum / static_cast<double>(rows);
    moments[channel] = static_cast<float>(in[channel] + distance);
    moments[channels + channel] =
        static_cast<float>(std::max(squares / static_cast<double>(rows) - distance * distance, 0.0));
  });
}

void launch(Launcher& launcher, const op::PoolMoments& op) {
  const int64_t channels = op.moments.size(1);
  const List<const float*> parts = addresses_of(launcher, op.parts);
  const auto total = static_cast<double>(std::accumulate(op.rows.begin(), op.rows.end(), int64_t{0}));
  std::vector<double> fractions;
  for (const int64_t rows : op.rows) fractions.push_back(static_cast<double>(rows) / total);
  const auto shares = List<double>::of(launcher, fractions);
  float* moments = op.moments.data();
  for_each(launcher, channels, [=] __device__(int64_t channel) {
    double mean = 0;
    double variance = 0;
    for (int part = 0; part < parts.size(); ++part) mean += shares[part] * parts[part][channel];
    for (int part = 0; part < parts.size(); ++part) {
      const double distance = parts[part][channel] - mean;
      variance += shares[part] * (parts[part][channels + channel] + distance * distance);
    }
    moments[channel] = static_cast<float>(mean);
    moments[channels + channel] = static_cast<float>(variance);
  });
}

void launch(Launcher& launcher, const op::NormaliseChannels& op) {
  const Scaling by(op.of);
  const Numbers out(op.out);
  const float* bias = op.bias.data();
  const float* addend = op.addend.data();
  for_each(launcher, op.of.in.count(), [=, kind = op.activation] __device__(int64_t i) {
    const int64_t channel = i % by.channels;
    const float result = (by.in[i] - by.mean[channel]) * by.gain(channel) + bias[channel];
    out.store(i, activated(kind, addend != nullptr ? result + addend[i] : result));
  });
}

void launch(Launcher& launcher, const op::ChannelGradientSums& op) {
  const Scaling by(op.of);
  const float* gradient = op.gradient.data();
  float* sums = op.sums.data();
  const auto term = [=] __device__(int64_t row, int64_t channel) {
    const int64_t i = row * by.channels + channel;
    return Pair{gradient[i] * (by.in[i] - by.mean[channel]), gradient[i]};
  };
  sum_columns(launcher, op.of.in.size(0), by.channels, term,
              [=] __device__(int64_t channel, double weighted, double plain) {
                sums[channel] = static_cast<float>(weighted) * by.inverse_deviation(channel);
                sums[by.channels + channel] = static_cast<float>(plain);
              });
}

void launch(Launcher& launcher, const op::NormaliseChannelsGradient& op) {
  const Scaling by(op.of);
  const Numbers out(op.out);
  const float* gradient = op.gradient.data();
  const float* sums = op.sums.data();
  const float each = 1 / static_cast<float>(op.rows);
  for_each(launcher, op.of.in.count(), [=] __device__(int64_t i) {
    const int64_t channel = i % by.channels;
    float own = gradient[i];
    if (sums != nullptr) {
      const float slope = sums[channel] * each * by.inverse_deviation(channel);
      own -= sums[by.channels + channel] * each + (by.in[i] - by.mean[channel]) * slope;
    }
    out.store(i, own * by.gain(channel));
  });
}

void launch(Launcher& launcher, const op::NormaliseRows& op) {
  const int64_t width = op.in.size(1);
  const float each = 1 / static_cast<float>(width);
  const Numbers out(op.out);
  const float* all = op.in.data();
  const float* weight = op.weight.data();
  const float* bias = op.bias.data();
  Pair* scales = op.scales.data<Pair>();
  for_each_row(launcher, op.in.size(0), width,
               [=, centred = op.centred, epsilon = op.epsilon] __device__(const Crew& crew, int64_t row) {
                 const float* in = all + row * width;
                 const float mean = centred ? each * sum_over(crew, width, [&](int64_t i) { return in[i]; }) : 0;
                 const float variance =
                     each * sum_over(crew, width, [&](int64_t i) { return (in[i] - mean) * (in[i] - mean); });
                 const float scale = 1 / sqrtf(variance + epsilon);
                 if (scales != nullptr && crew.leads()) scales[row] = {mean, scale};
                 crew.each(width, [&](int64_t i) {
                   out.store(row * width + i, (in[i] - mean) * scale * weight[i] + (bias != nullptr ? bias[i] : 0));
                 });
               });
}

void launch(Launcher& launcher, const op::NormaliseRowsGradient& op) {
  const int64_t width = op.in.size(1);
  const float each = 1 / static_cast<float>(width);
  const float* in = op.in.data();
  const float* gradient = op.gradient.data();
  const float* weight = op.weight.data();
  const Pair* scales = op.scales.data<Pair>();
  const auto term = [=] __device__(int64_t row, int64_t column) {
    const int64_t i = row * width + column;
    return Pair{gradient[i] * (in[i] - scales[row].first) * scales[row].second, gradient[i]};
  };
  // First, since `out` may take the gradient's place.
  float* weight_gradient = op.weight_gradient.data();
  float* bias_gradient = op.bias_gradient.data();
  sum_columns(launcher, op.in.size(0), width, term, [=] __device__(int64_t column, double weighted, double plain) {
    if (weight_gradient != nullptr) weight_gradient[column] = static_cast<float>(weighted);
    if (bias_gradient != nullptr) bias_gradient[column] = static_cast<float>(plain);
  });
  if (!op.out) return;
  float* out = op.out.data();
  for_each_row(launcher, op.in.size(0), width, [=, centred = op.centred] __device__(const Crew& crew, int64_t row) {
    const int64_t start = row * width;
    const float mean_gradient =
        centred ? each * sum_over(crew, width, [&](int64_t i) { return gradient[start + i] * weight[i]; }) : 0;
    const float slope =
        each * scales[row].second * sum_over(crew, width, [&](int64_t i) { return term(row, i).first * weight[i]; });
    crew.each(width, [&](int64_t i) {
      const float own = gradient[start + i] * weight[i] - mean_gradient;
      out[start + i] = (own - (in[start + i] - scales[row].first) * slope) * scales[row].second;
    });
  });
}

void launch(Launcher& launcher, const op::LocalResponse& op) {
  const int64_t width = op.in.size(1);
  const int64_t size = op.size;
  const float gain = op.alpha / static_cast<float>(size);
  const float beta = op.beta;
  const float* in = op.in.data();
  const float* gradient = op.gradient.data();
  float* out = op.out.data();
  // What each number's gradient gives its neighbours.
  float* terms = op.gradient ? launcher.take(op.in.count()) : nullptr;
  for_each(launcher, op.in.count(), [=, k = op.k] __device__(int64_t i) {
    const float* row = in + (i - i % width);
    const float base =
        k + gain * window_sum(i % width - size / 2, size, width, [&](int64_t at) { return row[at] * row[at]; });
    const float factor = powf(base, -beta);
    out[i] = (gradient != nullptr ? gradient[i] : in[i]) * factor;
    if (gradient != nullptr) terms[i] = gradient[i] * in[i] * factor / base;
  });
  if (!op.gradient) return;
  for_each(launcher, op.in.count(), [=] __device__(int64_t i) {
    const float* row = terms + (i - i % width);
    out[i] -= in[i] * 2 * beta * gain *
              window_sum(i % width - (size - 1) / 2, size, width, [&](int64_t at) { return row[at]; });
  });
}

}  // namespace weft::cuda
