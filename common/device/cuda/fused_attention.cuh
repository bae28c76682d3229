// Attention in BF16 whose scores never leave the registers, by the method of FlashAttention-2 (Dao, 2023).
//
// A block *owns* 64 steps of one head, 16 for each warp, while tiles of the other side *pass* through shared memory.
// Backward runs once with the queries owned and once with the keys, so no sum depends on the order of the blocks.
#ifndef WEFT_CUDA_FUSED_ATTENTION
#define WEFT_CUDA_FUSED_ATTENTION

#include <numbers>

#include "common/device/cuda/tensor_cores.cuh"
#include "common/device/cuda/tools.cuh"

namespace weft::cuda {
namespace fused {

constexpr int kOwnSteps = 64;
constexpr int kThreads = kOwnSteps / kStripRows * kWarp;
// Fewer for wide heads, whose sums take most of the registers.
template <int kSize>
constexpr int kPassingSteps = kSize > 64 ? 32 : 64;
constexpr float kLog2E = std::numbers::log2e_v<float>;

// A tensor of [batch, time, heads * head_size].
struct HeadTensor {
  HeadTensor(const Tensor& tensor, int64_t head_size)
      : numbers(tensor),
        sample_stride(tensor.strides()[0]),
        step_stride(tensor.strides()[1]),
        steps(static_cast<int>(tensor.size(1))),
        size(static_cast<int>(head_size)) {}

  __device__ Sheet of(int sample, int head) const {
    return {numbers, sample * sample_stride + head * size, step_stride, steps, size};
  }

  Numbers numbers;
  int64_t sample_stride, step_stride;
  int steps, size;
};

struct Problem {
  explicit Problem(const op::Heads& heads)
      : query(heads.query, heads.head_size),
        key(heads.key, heads.head_size),
        value(heads.value, heads.head_size),
        mask(heads.mask),
        causal(heads.causal),
        query_heads(static_cast<int>(heads.query.size(2) / heads.head_size)),
        group(static_cast<int>(heads.query.size(2) / heads.key.size(2))),
        scale(1 / std::sqrt(static_cast<float>(heads.head_size))) {}

  // Gives `hidden` to the scores of a strip of queries and a tile of keys that they do not see.
  template <int kKeys>
  __device__ void hide(Sums<kKeys>& scores, int sample, int first_query, int first_key, float hidden) const {
    if (mask.data == nullptr && first_key + kKeys <= (causal ? min(first_query + 1, key.steps) : key.steps)) return;
    scores.each([&](float& score, int row, int column) {
      const int step = first_key + column;
      if (step >= key.steps || (causal && step > first_query + row) || mask.hides(sample, step)) score = hidden;
    });
  }

  HeadTensor query, key, value;
  Sequences mask;
  bool causal;
  int query_heads, group;
  float scale;
};

// Which queries a block owns. Under a causal mask the last have most to do, so they start first.
struct QueryBlock {
  __device__ explicit QueryBlock(const Problem& problem)
      : sample(blockIdx.x / problem.query_heads),
        head(blockIdx.x % problem.query_heads),
        first((gridDim.y - 1 - blockIdx.y) * kOwnSteps + threadIdx.x / kWarp * kStripRows),
        keys(problem.causal ? min(problem.key.steps, static_cast<int>(gridDim.y - blockIdx.y) * kOwnSteps)
                            : problem.key.steps) {}

  // `first` is the warp's first query, and `keys` are those that any of the block's sees.
  int sample, head, first, keys;
};

// Calls use(first key, keys, values) for each tile, while the next is on its way.
template <int kSize, class Use>
__device__ void pass_keys(const Problem& problem, const QueryBlock& block, Use use) {
  constexpr int kSteps = kPassingSteps<kSize>;
  __shared__ Tile<kSteps, kSize> keys[2], values[2];
  const Sheet key = problem.key.of(block.sample, block.head / problem.group);
  const Sheet value = problem.value.of(block.sample, block.head / problem.group);
  pipeline((block.keys + kSteps - 1) / kSteps,
           [&](int tile) {
             keys[tile % 2].template fetch<kThreads>(key, tile * kSteps);
             values[tile % 2].template fetch<kThreads>(value, tile * kSteps);
           },
           [&](int tile) { use(tile * kSteps, keys[tile % 2], values[tile % 2]); });
}

template <int kSize>
__global__ void __launch_bounds__(kThreads) attend_kernel(Problem problem, HeadTensor out, float* log_sums) {
  constexpr int kSteps = kPassingSteps<kSize>;
  const QueryBlock block(problem);
  const Strip<kSize> query(problem.query.of(block.sample, block.head), block.first);
  const float rate = problem.scale * kLog2E;
  Sums<kSize> mixed{};
  // Finite, so that a query that sees nothing subtracts no infinity from another.
  float peaks[2] = {-1e30F, -1e30F};
  float sums[2] = {};
  pass_keys<kSize>(problem, block, [&](int first_key, const auto& keys, const auto& values) {
    Sums<kSteps> scores = times_turned(query, keys);
    problem.hide(scores, block.sample, block.first, first_key, -INFINITY);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float peak = peaks[half];
      scores.each_in_row(half, [&](float& score) { peak = fmaxf(peak, score); });
      peak = across_row(peak, [](float a, float b) { return fmaxf(a, b); });
      const float fading = power_of_two((peaks[half] - peak) * rate);
      peaks[half] = peak;
      sums[half] *= fading;
      mixed.each_in_row(half, [&](float& sum) { sum *= fading; });
      scores.each_in_row(half, [&](float& score) { sums[half] += score = power_of_two(score * rate - peak * rate); });
    }
    add_product(mixed, Strip<kSteps>(scores), values);
  });
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const float sum = across_row(sums[half], [](float a, float b) { return a + b; });
    const float share = sum == 0 ? 0 : 1 / sum;
    mixed.each_in_row(half, [&](float& value) { value *= share; });
    const int step = block.first + own_row(half);
    if (log_sums != nullptr && own_column() == 0 && step < out.steps)
      log_sums[int64_t{blockIdx.x} * out.steps + step] = sum == 0 ? 0 : peaks[half] * problem.scale + logf(sum);
  }
  mixed.store(out.of(block.sample, block.head), block.first);
}

// What the keys' kernel needs to know of a query. They are kept for whole blocks of queries.
struct alignas(8) QueryNote {
  // The softmax's denominator as a power of two, and the mean slope, which the softmax takes away from all.
  float exponent, mean_slope;
};

template <int kSize>
__global__ void __launch_bounds__(kThreads)
    query_gradient_kernel(Problem problem, HeadTensor query_gradient, HeadTensor gradient, HeadTensor out,
                          const float* log_sums, QueryNote* all_notes) {
  constexpr int kSteps = kPassingSteps<kSize>;
  const QueryBlock block(problem);
  const Strip<kSize> query(problem.query.of(block.sample, block.head), block.first);
  const Strip<kSize> arriving(gradient.of(block.sample, block.head), block.first);
  const Strip<kSize> mixed(out.of(block.sample, block.head), block.first);
  QueryNote notes[2];
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int step = block.first + own_row(half);
    notes[half] = {step < out.steps ? log_sums[int64_t{blockIdx.x} * out.steps + step] * kLog2E : 0,
                   arriving.dot_in_row(half, mixed)};
    if (own_column() == 0) all_notes[int64_t{blockIdx.x} * gridDim.y * kOwnSteps + step] = notes[half];
  }
  const float rate = problem.scale * kLog2E;
  Sums<kSize> sums{};
  pass_keys<kSize>(problem, block, [&](int first_key, const auto& keys, const auto& values) {
    Sums<kSteps> scores = times_turned(query, keys);
    Sums<kSteps> slopes = times_turned(arriving, values);
    problem.hide(scores, block.sample, block.first, first_key, -INFINITY);
    slopes.each_with(scores, [&](float& slope, float& score, int half, int) {
      slope = power_of_two(score * rate - notes[half].exponent) * (slope - notes[half].mean_slope);
    });
    add_product(sums, Strip<kSteps>(slopes), keys);
  });
  sums.each([&](float& sum, int, int) { sum *= problem.scale; });
  sums.store(query_gradient.of(block.sample, block.head), block.first);
}

// Its scores have a row for each key.
template <int kSize>
__global__ void __launch_bounds__(kThreads, kSize > 64 ? 2 : 3)
    key_gradient_kernel(Problem problem, HeadTensor key_gradient, HeadTensor value_gradient, HeadTensor gradient,
                        const QueryNote* all_notes) {
  constexpr int kSteps = kPassingSteps<kSize>;
  __shared__ Tile<kSteps, kSize> queries[2], arriving[2];
  __shared__ alignas(16) QueryNote notes[2][kSteps];
  const int key_heads = problem.query_heads / problem.group;
  const int sample = blockIdx.x / key_heads;
  const int head = blockIdx.x % key_heads;
  const int first = blockIdx.y * kOwnSteps + threadIdx.x / kWarp * kStripRows;
  const Strip<kSize> key(problem.key.of(sample, head), first);
  const Strip<kSize> value(problem.value.of(sample, head), first);
  const float rate = problem.scale * kLog2E;
  const int noted_steps = (gradient.steps + kOwnSteps - 1) / kOwnSteps * kOwnSteps;
  const int earliest = problem.causal ? blockIdx.y * kOwnSteps : 0;
  const int tiles = (gradient.steps - earliest + kSteps - 1) / kSteps;
  Sums<kSize> key_sums{}, value_sums{};
  for (int query_head = head * problem.group; query_head < (head + 1) * problem.group; ++query_head) {
    const QueryNote* own_notes = all_notes + (int64_t{sample} * problem.query_heads + query_head) * noted_steps;
    const auto fetch = [&](int tile) {
      const int step = earliest + tile * kSteps;
      queries[tile % 2].template fetch<kThreads>(problem.query.of(sample, query_head), step);
      arriving[tile % 2].template fetch<kThreads>(gradient.of(sample, query_head), step);
      if (threadIdx.x < kSteps / 2)
        fetch_16_bytes(&notes[tile % 2][2 * threadIdx.x], own_notes + step + 2 * threadIdx.x, true);
    };
    pipeline(tiles, fetch, [&](int tile) {
      const int first_query = earliest + tile * kSteps;
      Sums<kSteps> weights = times_turned(key, queries[tile % 2]);
      Sums<kSteps> slopes = times_turned(value, arriving[tile % 2]);
      if (problem.causal && first_query < first + kStripRows) {
        weights.each([&](float& score, int row, int column) {
          if (first + row > first_query + column) score = -INFINITY;
        });
      }
      // A query past the end is zero, as its gradient is, so it adds nothing.
      slopes.each_with(weights, [&](float& slope, float& weight, int, int column) {
        const QueryNote note = notes[tile % 2][column];
        weight = power_of_two(weight * rate - note.exponent);
        slope = weight * (slope - note.mean_slope);
      });
      add_product(value_sums, Strip<kSteps>(weights), arriving[tile % 2]);
      add_product(key_sums, Strip<kSteps>(slopes), queries[tile % 2]);
    });
    __syncthreads();
  }
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int step = first + own_row(half);
    const bool hidden = step >= problem.key.steps || problem.mask.hides(sample, step);
    key_sums.each_in_row(half, [&](float& sum) { sum = hidden ? 0 : sum * problem.scale; });
    value_sums.each_in_row(half, [&](float& sum) { sum = hidden ? 0 : sum; });
  }
  key_sums.store(key_gradient.of(sample, head), first);
  value_sums.store(value_gradient.of(sample, head), first);
}

// Calls launch(the kernels' head size), unless they cannot take these tensors.
template <class Launch>
bool with_size(const Launcher& launcher, const op::Heads& heads, std::vector<Tensor> others, Launch launch) {
  constexpr int64_t kMostSteps = int64_t{65535} * kOwnSteps;
  others.insert(others.end(), {heads.query, heads.key, heads.value});
  const auto suits = [](const Tensor& tensor) {
    return tensor.strides()[0] % 8 == 0 && tensor.strides()[1] % 8 == 0 && tensor.size(1) <= kMostSteps;
  };
  if (heads.query.type() != DataType::kBFloat16 || !launcher.aligned || heads.head_size % 8 != 0 ||
      heads.head_size > 128 || !std::ranges::all_of(others, suits))
    return false;
  if (heads.head_size <= 32) {
    launch(std::integral_constant<int, 32>());
  } else if (heads.head_size <= 64) {
    launch(std::integral_constant<int, 64>());
  } else {
    launch(std::integral_constant<int, 128>());
  }
  check(cudaGetLastError());
  return true;
}

inline dim3 blocks_for(const Tensor& owned, int64_t head_size) {
  return {static_cast<unsigned>(owned.size(0) * owned.size(2) / head_size),
          static_cast<unsigned>(ceil_div(owned.size(1), kOwnSteps))};
}

}  // namespace fused

// These return whether they could.
inline bool launch_fused(Launcher& launcher, const op::Attend& op) {
  const int64_t size = op.heads.head_size;
  return fused::with_size(launcher, op.heads, {op.out}, [&](auto fixed) {
    if (launcher.rehearses) return;
    fused::attend_kernel<fixed()><<<fused::blocks_for(op.out, size), fused::kThreads, 0, launcher.stream>>>(
        fused::Problem(op.heads), {op.out, size}, op.log_sums.data());
  });
}

inline bool launch_fused(Launcher& launcher, const op::AttendGradient& op) {
  const int64_t size = op.heads.head_size;
  const std::vector others{op.query_gradient, op.key_gradient, op.value_gradient, op.gradient, op.out};
  return fused::with_size(launcher, op.heads, others, [&](auto fixed) {
    const dim3 by_query = fused::blocks_for(op.out, size);
    auto* notes = launcher.take<fused::QueryNote>(int64_t{by_query.x} * by_query.y * fused::kOwnSteps);
    if (launcher.rehearses) return;
    const fused::Problem problem(op.heads);
    fused::query_gradient_kernel<fixed()><<<by_query, fused::kThreads, 0, launcher.stream>>>(
        problem, {op.query_gradient, size}, {op.gradient, size}, {op.out, size}, op.log_sums.data(), notes);
    fused::key_gradient_kernel<fixed()><<<fused::blocks_for(op.heads.key, size), fused::kThreads, 0, launcher.stream>>>(
        problem, {op.key_gradient, size}, {op.value_gradient, size}, {op.gradient, size}, notes);
  });
}

}  // namespace weft::cuda

#endif
