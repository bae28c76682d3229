// The three shapes that nearly every kernel has. The others, which speak of threads and blocks themselves, are in
// sort.cuh and fused_attention.cuh. So the tests can run all the rest on the host.
#ifndef WEFT_CUDA_GRID
#define WEFT_CUDA_GRID

#include <cub/block/block_reduce.cuh>
#include <cub/warp/warp_reduce.cuh>

#include "common/device/cuda/launcher.h"

namespace weft::cuda {

constexpr int kWarp = 32;
constexpr int kBlock = 256;
constexpr int kAtOnce = 3;

// The threads that share a row: a warp or a block. Each keeps to the same columns in every call, and none sees what
// another has written.
struct Crew {
  __device__ bool leads() const { return lane == 0; }

  template <class Body>
  __device__ void each(int64_t columns, Body body) const {
    for (int64_t column = lane; column < columns; column += lanes) body(column);
  }

  // Calls store(column, compute(column)). Several are computed before any is stored, so that their loads overlap.
  template <class Compute, class Store>
  __device__ void transform(int64_t columns, Compute compute, Store store) const {
    int64_t column = lane;
    for (; column + (kAtOnce - 1) * lanes < columns; column += kAtOnce * lanes) {
      decltype(compute(column)) results[kAtOnce];
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) results[i] = compute(column + i * lanes);
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) store(column + i * lanes, results[i]);
    }
    for (; column < columns; column += lanes) store(column, compute(column));
  }

  // Every thread gets the result.
  template <class T, class Term, class Combine>
  __device__ T reduce(int64_t columns, T neutral, Term term, Combine combine) const {
    T own = neutral;
    transform(columns, term, [&](int64_t, auto value) { own = combine(own, static_cast<T>(value)); });
    if (lanes == kWarp) {
      __shared__ typename cub::WarpReduce<T>::TempStorage rooms[kBlock / kWarp];
      return cub::ShuffleIndex<kWarp>(cub::WarpReduce<T>(rooms[threadIdx.x / kWarp]).Reduce(own, combine), 0, ~0U);
    }
    __shared__ typename cub::BlockReduce<T, kBlock>::TempStorage room;
    __shared__ T result;
    own = cub::BlockReduce<T, kBlock>(room).Reduce(own, combine);
    if (leads()) result = own;
    __syncthreads();
    own = result;
    // Before a next call writes either again.
    __syncthreads();
    return own;
  }

  // Takes kWarp sums at once: add(column, sums) adds a column's terms. Every thread can read the results. Only once
  // in a kernel.
  template <class Add>
  __device__ const float* sum_many(int64_t columns, Add add) const {
    __shared__ float results[kBlock];
    float sums[kWarp] = {};
    each(columns, [&](int64_t column) { add(column, sums); });
    // In each round a thread hands half of its sums to a partner, and takes over the partner's other half.
#pragma unroll
    for (int half = kWarp / 2; half > 0; half /= 2) {
      const bool is_upper = (lane & half) != 0;
#pragma unroll
      for (int i = 0; i < kWarp / 2; ++i) {
        if (i >= half) continue;
        const float given = is_upper ? sums[i] : sums[i + half];
        sums[i] = (is_upper ? sums[i + half] : sums[i]) + __shfl_xor_sync(~0U, given, half);
      }
    }
    results[threadIdx.x] = sums[0];
    if (lanes > kWarp) {
      __syncthreads();
      if (lane < kWarp) {
        for (int other = lane + kWarp; other < kBlock; other += kWarp) results[lane] += results[other];
      }
      __syncthreads();
    }
    __syncwarp();
    return results + (threadIdx.x - lane);
  }

  int lane, lanes;
};

template <class Body>
__global__ void __launch_bounds__(kBlock) each_kernel(int64_t count, Body body) {
  const int64_t index = int64_t{blockIdx.x} * kBlock + threadIdx.x;
  if (index < count) body(index);
}

template <class Body>
__global__ void __launch_bounds__(kBlock) row_kernel(int64_t rows, int lanes, Body body) {
  const int64_t row = int64_t{blockIdx.x} * (kBlock / lanes) + threadIdx.x / lanes;
  if (row < rows) body(Crew{static_cast<int>(threadIdx.x % lanes), lanes}, row);
}

template <class Term, class Finish>
__global__ void __launch_bounds__(kBlock, 4) column_kernel(int64_t rows, int64_t columns, Term term, Finish finish) {
  using T = decltype(term(rows, columns));
  __shared__ T sums[kBlock];
  const unsigned self = threadIdx.y * blockDim.x + threadIdx.x;
  const int64_t column = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  const int64_t stride = int64_t{gridDim.y} * blockDim.y;
  T sum{};
  if (column < columns) {
    // From the end, which the kernel before has left in the cache.
    int64_t row = rows - 1 - (blockIdx.y * blockDim.y + threadIdx.y);
    for (; row >= stride; row -= 2 * stride) sum = sum + (term(row, column) + term(row - stride, column));
    if (row >= 0) sum = sum + term(row, column);
  }
  for (unsigned half = kBlock / 2; half >= blockDim.x; half /= 2) {
    if (self >= half && self < 2 * half) sums[self] = sum;
    __syncthreads();
    if (self < half) sum = sum + sums[self + half];
  }
  if (threadIdx.y == 0 && column < columns) finish(blockIdx.y, column, sum);
}

// Calls body(index) for each index, in any order.
template <class Body>
void for_each(const Launcher& launcher, int64_t count, Body body) {
  if (launcher.rehearses || count == 0) return;
  each_kernel<<<static_cast<unsigned>(ceil_div(count, kBlock)), kBlock, 0, launcher.stream>>>(count, body);
  check(cudaGetLastError());
}

// Calls body(crew, row) for each row of about this many columns.
template <class Body>
void for_each_row(const Launcher& launcher, int64_t rows, int64_t columns, Body body) {
  if (launcher.rehearses || rows == 0) return;
  const int lanes = columns > 1024 ? kBlock : kWarp;
  row_kernel<<<static_cast<unsigned>(ceil_div(rows, kBlock / lanes)), kBlock, 0, launcher.stream>>>(rows, lanes, body);
  check(cudaGetLastError());
}

// Deals the rows to `parts`, and calls finish(part, column, the sum of term(row, column) over the part's rows). A block
// takes `across` columns, which is a power of two.
template <class Term, class Finish>
void for_each_column(const Launcher& launcher, int64_t rows, int64_t columns, int64_t parts, int64_t across, Term term,
                     Finish finish) {
  if (launcher.rehearses) return;
  const dim3 blocks(static_cast<unsigned>(ceil_div(columns, across)), static_cast<unsigned>(parts));
  const dim3 threads(static_cast<unsigned>(across), static_cast<unsigned>(kBlock / across));
  column_kernel<<<blocks, threads, 0, launcher.stream>>>(rows, columns, term, finish);
  check(cudaGetLastError());
}

}  // namespace weft::cuda

#endif
