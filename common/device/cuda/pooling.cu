// Pooling of images and of sequences. Each gradient is gathered, not scattered, so that its sums have one order.
#include "common/device/cuda/windows.cuh"

namespace weft::cuda {

void launch(Launcher& launcher, const op::Pool& op) {
  const Images full(op.in.shape()), pooled(op.out.shape());
  const Axis down(op.window, 0), across(op.window, 1);
  const Numbers out(op.out);
  const float* in = op.in.data();
  const float* bias = op.input_bias.data();
  auto* choices = op.choices.data<int32_t>();
  const auto area = static_cast<float>(down.kernel * across.kernel);
  const auto pool = [=, kind = op.input_activation, is_max = op.kind == op::Pooling::kMax] __device__(auto piece) {
    constexpr int kWidth = decltype(piece)::kWidth;
    const Pixel at = pooled.pixel(piece.row);
    const Range rows = down.places_in(at.y, full.height);
    const Range columns = across.places_in(at.x, full.width);
    const int64_t corner = down.start_of(at.y) * across.kernel + across.start_of(at.x);
    const auto biases = piece.in_row().or_zeros(bias);
    Pack<kWidth> total{};
    Pack<kWidth> best = total - INFINITY;
    auto choice = lanewise(
        [&](float) { return static_cast<int32_t>(rows.begin * across.kernel + columns.begin - corner); }, best);
    for (int64_t y = rows.begin; y < rows.end; ++y) {
      for (int64_t x = columns.begin; x < columns.end; ++x) {
        const auto values =
            activated(kind, piece.moved_to(full.position(at.image, y, x) + piece.column).of(in) + biases);
        total = total + values;
        for (int lane = 0; lane < kWidth; ++lane) {
          if (!(values[lane] > best[lane] || std::isnan(values[lane]))) continue;
          best[lane] = values[lane];
          choice[lane] = static_cast<int32_t>(y * across.kernel + x - corner);
        }
      }
    }
    piece.put(out, is_max ? best : lanewise([&](float sum) { return sum / area; }, total));
    if (choices != nullptr) piece.put(choices, choice);
  };
  for_each_piece(launcher, op.out.count() / pooled.channels, pooled.channels, pool);
}

void launch(Launcher& launcher, const op::PoolGradient& op) {
  const Images full(op.out.shape()), pooled(op.gradient.shape());
  const Axis down(op.window, 0), across(op.window, 1);
  const Numbers out(op.out);
  const float* gradient = op.gradient.data();
  const auto* choices = op.choices.data<int32_t>();
  const auto area = static_cast<float>(down.kernel * across.kernel);
  const auto unpool = [=, is_max = op.kind == op::Pooling::kMax] __device__(auto piece) {
    const Pixel at = full.pixel(piece.row);
    const Range rows = down.windows_over(at.y, pooled.height);
    const Range columns = across.windows_over(at.x, pooled.width);
    typename decltype(piece)::Values total{};
    for (int64_t y = rows.begin; y < rows.end; ++y) {
      for (int64_t x = columns.begin; x < columns.end; ++x) {
        const auto from = piece.moved_to(pooled.position(at.image, y, x) + piece.column);
        const auto place = static_cast<int32_t>((at.y - down.start_of(y)) * across.kernel + at.x - across.start_of(x));
        const auto if_chosen = [&](float term, int32_t choice) { return choice == place ? term : 0.0F; };
        const auto terms = from.of(gradient);
        total = total + (is_max ? lanewise(if_chosen, terms, from.of(choices)) : terms);
      }
    }
    piece.put(out, is_max ? total : lanewise([&](float sum) { return sum / area; }, total));
  };
  for_each_piece(launcher, op.out.count() / full.channels, full.channels, unpool);
}

void launch(Launcher& launcher, const op::PoolSteps& op) {
  const Tensor& sequences = op.backward ? op.out : op.in;
  const int64_t steps = sequences.size(1);
  const int64_t width = sequences.size(2);
  const Sequences mask(op.mask);
  const float* in = op.in.data();
  float* out = op.out.data();
  for_each(launcher, sequences.size(0) * width,
           [=, backward = op.backward, is_mean = op.kind == op::StepPooling::kMean] __device__(int64_t i) {
             const int64_t sample = i / width;
             int64_t real = 0;
             int64_t last = -1;
             for (int64_t step = 0; step < steps; ++step) {
               if (mask.hides(sample, step)) continue;
               ++real;
               last = step;
             }
             const float share = is_mean ? 1 / static_cast<float>(real) : 1;
             float total = 0;
             for (int64_t step = 0; step < steps; ++step) {
               const bool counts = is_mean ? !mask.hides(sample, step) : step == last;
               const int64_t at = (sample * steps + step) * width + i % width;
               if (backward) {
                 out[at] = counts ? share * in[i] : 0;
               } else if (counts) {
                 total += share * in[at];
               }
             }
             if (!backward) out[i] = total;
           });
}

}  // namespace weft::cuda
