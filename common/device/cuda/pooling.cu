// Pooling of images and of sequences. Each gradient is gathered, not scattered, so that its sums have one order.
#include "common/device/cuda/tools.cuh"

namespace weft::cuda {
namespace {

// A number of channels-last images.
struct Spot {
  int64_t image, y, x, channel;
};

struct Images {
  explicit Images(const Tensor& images) : channels(images.size(1)), height(images.size(2)), width(images.size(3)) {}

  WEFT_FUNCTOR Spot spot(int64_t i) const {
    const int64_t pixel = i / channels;
    return {pixel / width / height, pixel / width % height, pixel % width, i % channels};
  }
  WEFT_FUNCTOR int64_t position(const Spot& at, int64_t y, int64_t x) const {
    return ((at.image * height + y) * width + x) * channels + at.channel;
  }

  int64_t channels, height, width;
};

// Along one axis: the windows, of `count`, that hold this place.
WEFT_FUNCTOR Range windows_over(int64_t place, const Window& window, int axis, int64_t count) {
  const int64_t padded = place + window.pad[axis];
  return {ceil_div(std::max<int64_t>(padded + 1 - window.kernel[axis], 0), window.stride[axis]),
          std::min(padded / window.stride[axis] + 1, count)};
}

}  // namespace

void launch(Launcher& launcher, const op::Pool& op) {
  const Images full(op.in);
  const Images pooled(op.out);
  const Numbers out(op.out);
  const float* in = op.in.data();
  auto* choices = op.choices.data<int32_t>();
  for_each(launcher, op.out.count(),
           [=, window = op.window, is_max = op.kind == op::Pooling::kMax] __device__(int64_t i) {
             const Spot at = pooled.spot(i);
             const int64_t top = at.y * window.stride[0] - window.pad[0];
             const int64_t left = at.x * window.stride[1] - window.pad[1];
             const Range rows = intersect(Range{top, top + window.kernel[0]}, Range{0, full.height});
             const Range columns = intersect(Range{left, left + window.kernel[1]}, Range{0, full.width});
             float total = 0;
             float best = -INFINITY;
             int64_t choice = (rows.begin - top) * window.kernel[1] + columns.begin - left;
             for (int64_t y = rows.begin; y < rows.end; ++y) {
               for (int64_t x = columns.begin; x < columns.end; ++x) {
                 const float value = in[full.position(at, y, x)];
                 total += value;
                 if (!(value > best || std::isnan(value))) continue;
                 best = value;
                 choice = (y - top) * window.kernel[1] + x - left;
               }
             }
             out.store(i, is_max ? best : total / static_cast<float>(window.kernel[0] * window.kernel[1]));
             if (choices != nullptr) choices[i] = static_cast<int32_t>(choice);
           });
}

void launch(Launcher& launcher, const op::PoolGradient& op) {
  const Images full(op.out);
  const Images pooled(op.gradient);
  const Numbers out(op.out);
  const float* gradient = op.gradient.data();
  const auto* choices = op.choices.data<int32_t>();
  for_each(launcher, op.out.count(),
           [=, window = op.window, is_max = op.kind == op::Pooling::kMax] __device__(int64_t i) {
             const Spot at = full.spot(i);
             const Range rows = windows_over(at.y, window, 0, pooled.height);
             const Range columns = windows_over(at.x, window, 1, pooled.width);
             float total = 0;
             for (int64_t y = rows.begin; y < rows.end; ++y) {
               for (int64_t x = columns.begin; x < columns.end; ++x) {
                 const int64_t from = pooled.position(at, y, x);
                 const int64_t place = (at.y + window.pad[0] - y * window.stride[0]) * window.kernel[1] + at.x +
                                       window.pad[1] - x * window.stride[1];
                 if (!is_max || choices[from] == place) total += gradient[from];
               }
             }
             out.store(i, is_max ? total : total / static_cast<float>(window.kernel[0] * window.kernel[1]));
           });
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
