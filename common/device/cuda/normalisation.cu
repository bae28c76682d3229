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

  WEFT_FUNCTOR float inverse_deviation(float of_variance) const { return 1 / sqrtf(of_variance + epsilon); }
  template <class P>
  WEFT_FUNCTOR P::Values inverse_deviations(const P& piece) const {
    return lanewise([&](float own) { return inverse_deviation(own); }, piece.in_row().of(variance));
  }
  template <class P>
  WEFT_FUNCTOR P::Values centred(const P& piece) const {
    return piece.of(in) - piece.in_row().of(mean);
  }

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
  const auto term = [=] __device__(auto piece) {
    const auto distance = piece.of(in) - piece.in_row().of(in);
    return two(distance, distance * distance);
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
  const Numbers rounded(op.rounded);
  const float* bias = op.bias.data();
  const float* addend = op.addend.data();
  for_each_piece(launcher, op.of.in.size(0), by.channels, [=, kind = op.activation] __device__(auto piece) {
    const auto more = piece.or_zeros(addend);
    const auto centred = by.centred(piece);
    const auto gains = by.inverse_deviations(piece) * piece.in_row().of(by.weight);
    const auto results = activated(kind, centred * gains + piece.in_row().of(bias) + more);
    piece.put(out, results);
    if (rounded) piece.put(rounded, results);
  });
}

void launch(Launcher& launcher, const op::ChannelGradientSums& op) {
  const Scaling by(op.of);
  const Gradient gradient(op.gradient, op.prelude);
  float* sums = op.sums.data();
  const auto term = [=] __device__(auto piece) {
    const auto in = piece.of(by.in);
    const auto own = gradient.take(piece);
    return two(own * (in - piece.in_row().of(by.mean)), own);
  };
  sum_columns(launcher, op.of.in.size(0), by.channels, term,
              [=] __device__(int64_t channel, double weighted, double plain) {
                sums[channel] = static_cast<float>(weighted) * by.inverse_deviation(by.variance[channel]);
                sums[by.channels + channel] = static_cast<float>(plain);
              });
}

void launch(Launcher& launcher, const op::NormaliseChannelsGradient& op) {
  const Scaling by(op.of);
  const Numbers out(op.out);
  const float* gradient = op.gradient.data();
  const float* sums = op.sums.data();
  const float each = 1 / static_cast<float>(op.rows);
  for_each_piece(launcher, op.of.in.size(0), by.channels, [=] __device__(auto piece) {
    auto own = piece.of(gradient);
    const auto centred = by.centred(piece);
    const auto inverse = by.inverse_deviations(piece);
    if (sums != nullptr) {
      const auto slopes = piece.in_row().of(sums) * each * inverse;
      own = own - (piece.in_row().of(sums + by.channels) * each + centred * slopes);
    }
    piece.put(out, own * (inverse * piece.in_row().of(by.weight)));
  });
}

void launch(Launcher& launcher, const op::NormaliseRows& op) {
  const float each = 1 / static_cast<float>(op.in.size(1));
  const Numbers out(op.out);
  const float* in = op.in.data();
  const float* weight = op.weight.data();
  const float* bias = op.bias.data();
  auto* scales = op.scales.data<Two<float>>();
  const auto each_row = [=, centred = op.centred, epsilon = op.epsilon] __device__(auto row) {
    const float mean = centred ? each * row.sum([&](auto piece) { return piece.of(in); }) : 0;
    const float variance = each * row.sum([&](auto piece) { return (piece.of(in) - mean) * (piece.of(in) - mean); });
    const float scale = 1 / sqrtf(variance + epsilon);
    if (scales != nullptr && row.crew.leads()) scales[row.index] = {mean, scale};
    row.fill(out, [&](auto piece) {
      return (piece.of(in) - mean) * scale * piece.in_row().of(weight) + piece.in_row().or_zeros(bias);
    });
  };
  for_each_row_of_pieces(launcher, op.in.size(0), op.in.size(1), each_row);
}

void launch(Launcher& launcher, const op::NormaliseRowsGradient& op) {
  const int64_t width = op.in.size(1);
  const float each = 1 / static_cast<float>(width);
  const float* in = op.in.data();
  const float* gradient = op.gradient.data();
  const float* weight = op.weight.data();
  const auto* scales = op.scales.data<Two<float>>();
  const auto term = [=] __device__(auto piece) {
    const Two<float> scale = scales[piece.row];
    return two(piece.of(gradient) * (piece.of(in) - scale.first) * scale.second, piece.of(gradient));
  };
  // First, since `out` may take the gradient's place.
  float* weight_gradient = op.weight_gradient.data();
  float* bias_gradient = op.bias_gradient.data();
  sum_columns(launcher, op.in.size(0), width, term, [=] __device__(int64_t column, double weighted, double plain) {
    if (weight_gradient != nullptr) weight_gradient[column] = static_cast<float>(weighted);
    if (bias_gradient != nullptr) bias_gradient[column] = static_cast<float>(plain);
  });
  if (!op.out) return;
  const Numbers out(op.out);
  for_each_row_of_pieces(launcher, op.in.size(0), width, [=, centred = op.centred] __device__(auto row) {
    const Two<float> scale = scales[row.index];
    const auto weighted = [&](auto piece) { return piece.of(gradient) * piece.in_row().of(weight); };
    const float slope = each * scale.second * scale.second *
                        row.sum([&](auto piece) { return weighted(piece) * (piece.of(in) - scale.first); });
    const float mean_gradient = centred ? each * row.sum(weighted) : 0;
    row.fill(out, [&](auto piece) {
      return (weighted(piece) - mean_gradient - (piece.of(in) - scale.first) * slope) * scale.second;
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
