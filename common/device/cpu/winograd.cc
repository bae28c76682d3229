#include "common/device/cpu/winograd.h"

#include "common/device/cpu/parallel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "common/device/cpu/winograd.cc"
#include <hwy/foreach_target.h>

#include "common/device/cpu/tile-inl.h"
#include "common/device/cpu/winograd_transforms-inl.h"

HWY_BEFORE_NAMESPACE();
namespace weft::cpu::HWY_NAMESPACE {
namespace {

using winograd::Geometry;
using winograd::kPoints;
using winograd::kSide;

// Calls body with the kernel's side as a compile-time constant.
template <class Body>
HWY_INLINE void with_kernel_side(const Geometry& g, const Body& body) {
  g.window.kernel[0] == 3 ? body(std::integral_constant<int, 3>()) : body(std::integral_constant<int, 5>());
}

// Channels-last images, seen one square at a time.
struct Images {
  float* data;
  int64_t channels, height, width;
  std::array<int64_t, 2> pad;

  static Images input(const Geometry& g, const Tensor& t) {
    return {t.data(), g.in_channels, g.in[0], g.in[1], g.window.pad};
  }
  static Images output(const Geometry& g, const Tensor& t) {
    return {t.data(), g.out_channels, g.out(0), g.out(1), {}};
  }
};

// Calls body(position in the block, channel, lanes, pixel) for each vector of each square. pixel(row, column) is that
// channel's address there, or null outside the image.
template <class Body>
HWY_INLINE void for_each_square(const Geometry& g, const Images images, Range squares, const Body& body) {
  for (int64_t square = squares.begin; square < squares.end; ++square) {
    const int64_t top = square / g.across % g.down * g.step - images.pad[0];
    const int64_t left = square % g.across * g.step - images.pad[1];
    const int64_t corner =
        ((square / (g.across * g.down) * images.height + top) * images.width + left) * images.channels;
    for_each_vector({0, images.channels}, [&](int64_t channel, auto lanes) __attribute__((always_inline)) {
      body(square - squares.begin, channel, lanes, [&](int row, int column) __attribute__((always_inline)) {
        const bool inside = static_cast<uint64_t>(top + row) < static_cast<uint64_t>(images.height) &&
                            static_cast<uint64_t>(left + column) < static_cast<uint64_t>(images.width);
        return inside ? images.data + corner + (row * images.width + column) * images.channels + channel : nullptr;
      });
    });
  }
}

// The rows of the images that some squares lie in. A block's products fetch those that its transforms will need next, a
// part with each point, since the transforms jump about too much for the processor to foresee.
class RowsAhead {
 public:
  RowsAhead(const Geometry& g, const Images& images, Range squares) {
    const auto row_of = [&](int64_t square, int64_t below) {
      const int64_t row =
          std::clamp<int64_t>(square / g.across % g.down * g.step + below - images.pad[0], 0, images.height);
      return images.data + (square / (g.across * g.down) * images.height + row) * images.width * images.channels;
    };
    if (squares.empty()) return;
    start_ = row_of(squares.begin, 0);
    part_ = (row_of(squares.end - 1, g.step) - start_) / kPoints;
  }

  HWY_INLINE void fetch(int point) const {
    for (int64_t i = 0; i < part_; i += kWidestVector) __builtin_prefetch(start_ + point * part_ + i, 0, 2);
  }

 private:
  const float* start_ = nullptr;
  int64_t part_ = 0;
};

// Transforms squares of the images into planes of [square][channel]. If given, `totals` gains each channel's sum.
template <class Transform, bool kRounds>
HWY_NOINLINE void transform_into_planes(const Geometry& g, const Images& images, Range squares, float* planes,
                                        int64_t plane, float* totals) {
  const int64_t stride = round_up(images.channels, kWidestVector);
  for_each_square(g, images, squares, [&](int64_t index, int64_t channel, auto lanes, const auto& pixel) {
    float* const to = planes + index * stride + channel;
    V total = splat(0);
    transform_square<Transform>(
        [&](int row, int column) {
          const float* from = pixel(row, column);
          V value = from != nullptr ? lanes.load(from) : splat(0);
          if constexpr (kRounds) value = rounded(value);
          if constexpr (!std::is_same_v<Transform, Spread>) total += value;
          return value;
        },
        [&](int row, int column, V value) { hn::Store(value, Floats(), to + (row * kSide + column) * plane); });
    if (totals != nullptr) hn::Store(hn::Load(Floats(), totals + channel) + total, Floats(), totals + channel);
  });
}

template <class Transform>
HWY_INLINE void transform_factor(const Geometry& g, const Images& images, Range squares, float* planes, int64_t plane,
                                 float* totals = nullptr) {
  (g.rounds ? transform_into_planes<Transform, true> : transform_into_planes<Transform, false>)(g, images, squares,
                                                                                                planes, plane, totals);
}

template <int kStep, Activation kKind>
HWY_NOINLINE void transform_out_of_planes(const winograd::Job& job, Range squares, const float* planes) {
  const Geometry& g = job.geometry;
  const int64_t plane = g.out_plane();
  const int64_t stride = g.padded_out_channels();
  const float* const bias = job.bias.data();
  for_each_square(g, Images::output(g, job.out), squares,
                  [&](int64_t index, int64_t channel, auto lanes, const auto& pixel) {
                    const float* const from = planes + index * stride + channel;
                    const V shift = bias != nullptr ? lanes.load(bias + channel) : splat(0);
                    transform_square<Collect<kStep>>(
                        [&](int row, int column) { return hn::Load(Floats(), from + (row * kSide + column) * plane); },
                        [&](int row, int column, V value) {
                          if (float* to = pixel(row, column)) lanes.store(activate<kKind>(value + shift), to);
                        });
                  });
}

// Calls body(place in a weight plane, the first lane's kernel in the weight, each lane's distance from it, lanes in
// use) for each vector of out channels of each of `inputs`.
template <class Body>
HWY_INLINE void for_each_kernel(const Geometry& g, Range inputs, bool mirrored, const Body& body) {
  const int64_t taps = g.window.kernel[0] * g.window.kernel[1];
  const int64_t in_stride = mirrored ? g.out_channels * taps : taps;
  const int64_t out_stride = mirrored ? taps : g.in_channels * taps;
  const auto offsets = hn::Iota(Integers(), 0) * hn::Set(Integers(), static_cast<int32_t>(out_stride));
  for (int64_t in = inputs.begin; in < inputs.end; ++in) {
    for (int64_t out = 0; out < g.out_channels; out += kLanes) {
      body(in * g.padded_out_channels() + out, in * in_stride + out * out_stride, offsets,
           hn::FirstN(Floats(), g.out_channels - out));
    }
  }
}

void transform_weights(const winograd::Job& job, Range inputs, float* planes) {
  const Geometry& g = job.geometry;
  with_kernel_side(g, [&](auto side) {
    for_each_kernel(g, inputs, job.mirrored, [&](int64_t place, int64_t kernel, auto offsets, auto in_use) {
      transform_square<Evaluate<side>>(
          [&](int row, int column) {
            const int tap = job.mirrored ? side * side - 1 - (row * side + column) : row * side + column;
            const V weight = hn::MaskedGatherIndex(in_use, Floats(), job.weight.data() + kernel + tap, offsets);
            return g.rounds ? rounded(weight) : weight;
          },
          [&](int row, int column, V value) {
            hn::Store(value * point_scale(row, column), Floats(),
                      planes + (row * kSide + column) * g.weight_plane() + place);
          });
    });
  });
}

void convolve_squares(const winograd::Job& job, Range squares, const float* weights, float* scratch) {
  const Geometry& g = job.geometry;
  float* const in = scratch;
  float* const out = scratch + kPoints * g.in_plane();
  const Strides strides{g.padded_in_channels(), 1, g.padded_out_channels(), g.padded_out_channels()};
  for (int64_t first = squares.begin; first < squares.end; first += g.block) {
    const Range block{first, std::min(squares.end, first + g.block)};
    transform_factor<Spread>(g, Images::input(g, job.in), block, in, g.in_plane());
    const RowsAhead inputs(g, Images::input(g, job.in), {block.end, std::min(squares.end, block.end + g.block)});
    const RowsAhead outputs(g, Images::output(g, job.out), block);
    for (int point = 0; point < kPoints; ++point) {
      inputs.fetch(point);
      outputs.fetch(point);
      multiply_in_cache(in + point * g.in_plane(), weights + point * g.weight_plane(), out + point * g.out_plane(),
                        block.size(), g.out_channels, g.in_channels, strides);
    }
    with_kernel_side(g, [&](auto side) {
      with_activation(job.activation, [&](auto kind) {
        transform_out_of_planes<kSide + 1 - decltype(side)::value, decltype(kind)::value>(job, block, out);
      });
    });
  }
}

// The transpose of convolve_squares in its weights.
void sum_weight_gradient(const op::ConvolveWeightGradient& op, const Geometry& g, Range squares, float* sums,
                         float* scratch) {
  float* const in = scratch;
  float* const out = scratch + kPoints * g.in_plane();
  std::fill_n(sums, g.sums_floats(), 0.0F);
  const Strides strides{1, g.padded_in_channels(), g.padded_out_channels(), g.padded_out_channels(), true};
  for (int64_t first = squares.begin; first < squares.end; first += g.block) {
    const Range block{first, std::min(squares.end, first + g.block)};
    transform_factor<Spread>(g, Images::input(g, op.in), block, in, g.in_plane());
    with_kernel_side(g, [&](auto side) {
      transform_factor<Evaluate<kSide + 1 - side>>(g, Images::output(g, op.gradient), block, out, g.out_plane(),
                                                   sums + kPoints * g.weight_plane());
    });
    const Range next{block.end, std::min(squares.end, block.end + g.block)};
    const RowsAhead inputs(g, Images::input(g, op.in), next);
    const RowsAhead gradients(g, Images::output(g, op.gradient), next);
    for (int point = 0; point < kPoints; ++point) {
      inputs.fetch(point);
      gradients.fetch(point);
      multiply_in_cache(in + point * g.in_plane(), out + point * g.out_plane(), sums + point * g.weight_plane(),
                        g.in_channels, g.out_channels, block.size(), strides);
    }
  }
}

// Adds up the tasks' sums, and turns them back into kernels.
void finish_weight_gradient(const op::ConvolveWeightGradient& op, const Geometry& g, Range inputs, const float* sums,
                            int tasks) {
  const auto total_at = [&](int64_t place) {
    V total = splat(0);
    for (int task = 0; task < tasks; ++task) total += hn::Load(Floats(), sums + task * g.sums_floats() + place);
    return total;
  };
  with_kernel_side(g, [&](auto side) {
    for_each_kernel(g, inputs, false, [&](int64_t place, int64_t kernel, auto offsets, auto in_use) {
      transform_square<Collect<side>>(
          [&](int row, int column) {
            return total_at((row * kSide + column) * g.weight_plane() + place) * point_scale(row, column);
          },
          [&](int row, int column, V value) {
            hn::MaskedScatterIndex(value, in_use, Floats(), op.weight_gradient.data() + kernel + row * side + column,
                                   offsets);
          });
    });
  });
  if (!op.bias_gradient || !inputs.contains(0)) return;
  for_each_vector({0, g.out_channels}, [&](int64_t channel, auto lanes) {
    lanes.store(total_at(kPoints * g.weight_plane() + channel), op.bias_gradient.data() + channel);
  });
}

}  // namespace
}  // namespace weft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace weft::cpu {

HWY_EXPORT(transform_weights);
HWY_EXPORT(convolve_squares);
HWY_EXPORT(sum_weight_gradient);
HWY_EXPORT(finish_weight_gradient);

namespace winograd {
namespace {

int tasks_for(const Geometry& g) {
  return static_cast<int>(std::min<int64_t>(omp_get_max_threads(), ceil_div(g.squares(), g.block)));
}

Kernel compile_job(const Job& job) {
  const int tasks = tasks_for(job.geometry);
  const int64_t weight_floats = kPoints * job.geometry.weight_plane();
  const auto launch = [job, tasks, weight_floats](std::byte* scratch) {
    const Geometry& g = job.geometry;
    auto* weights = reinterpret_cast<float*>(scratch);
    parallel_for(g.in_channels, kPoints * g.out_channels,
                 [&](Range inputs) { HWY_DYNAMIC_DISPATCH(transform_weights)(job, inputs, weights); });
    run_tasks(tasks, [&](int task) {
      HWY_DYNAMIC_DISPATCH(convolve_squares)(job, even_part(g.squares(), tasks, task), weights,
                                             weights + weight_floats + task * g.block_floats());
    });
  };
  return {launch, (weight_floats + tasks * job.geometry.block_floats()) * sizeof(float)};
}

}  // namespace

Geometry::Geometry(const Convolution& convolution, bool rounds_factors)
    : Convolution(convolution),
      step(kSide + 1 - window.kernel[0]),
      down(ceil_div(out(0), step)),
      across(ceil_div(out(1), step)),
      rounds(rounds_factors) {
  // A block should stay in the L2 cache; but the larger the weights, the more squares must share each pass over them.
  const int64_t square_bytes = kPoints * (padded_in_channels() + padded_out_channels()) * int64_t{sizeof(float)};
  const bool weights_stay = kPoints * weight_plane() * int64_t{sizeof(float)} < level2_cache_bytes() * 2 / 3;
  block = weights_stay ? std::clamp<int64_t>(level2_cache_bytes() / 3 / square_bytes / kTileRows, 3, 8) * kTileRows
                       : 16 * kTileRows;
}

bool suits(const Convolution& convolution) {
  const auto [kernel, stride, pad, dilation] = convolution.window;
  if (stride != std::array<int64_t, 2>{1, 1} || kernel[0] != kernel[1] || (kernel[0] != 3 && kernel[0] != 5))
    return false;
  const Geometry g(convolution);
  // The transforms pay only over enough channels and squares, and if the squares do not hang far over the image.
  constexpr int64_t kFewestSquares = 96;
  constexpr int64_t kMostChannels = 512;
  const auto [fewer, more] = std::minmax(g.in_channels, g.out_channels);
  return fewer >= kWidestVector && more <= kMostChannels && g.squares() >= kFewestSquares &&
         2 * kPoints * g.down * g.across <= kernel[0] * kernel[1] * g.out(0) * g.out(1);
}

Kernel compile(const op::Convolve& op, bool rounds) {
  return compile_job({Geometry(Convolution::of(op.in, op.out, op.window), rounds), op.out, op.in, op.weight, op.bias,
                      op.activation, false});
}

Kernel compile(const op::ConvolveInputGradient& op, bool rounds) {
  Window window = op.window;
  for (size_t axis = 0; axis < 2; ++axis) window.pad[axis] = window.kernel[axis] - 1 - window.pad[axis];
  return compile_job({Geometry(Convolution::of(op.gradient, op.out, window), rounds),
                      op.out,
                      op.gradient,
                      op.weight,
                      {},
                      Activation::kNone,
                      true});
}

Kernel compile(const op::ConvolveWeightGradient& op, bool rounds) {
  const Geometry g(Convolution::of(op.in, op.gradient, op.window), rounds);
  const int tasks = tasks_for(g);
  const auto launch = [op, g, tasks](std::byte* scratch) {
    auto* sums = reinterpret_cast<float*>(scratch);
    run_tasks(tasks, [&](int task) {
      HWY_DYNAMIC_DISPATCH(sum_weight_gradient)(op, g, even_part(g.squares(), tasks, task),
                                                sums + task * g.sums_floats(),
                                                sums + tasks * g.sums_floats() + task * g.block_floats());
    });
    parallel_for(g.in_channels, kPoints * g.out_channels,
                 [&](Range inputs) { HWY_DYNAMIC_DISPATCH(finish_weight_gradient)(op, g, inputs, sums, tasks); });
  };
  return {launch, tasks * (g.sums_floats() + g.block_floats()) * sizeof(float)};
}

}  // namespace winograd
}  // namespace weft::cpu
#endif
