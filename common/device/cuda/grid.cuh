// The two shapes that every kernel has. Only this and sort.cuh speak of threads and blocks, so that the tests can run
// all kernels on the host in their place.
#ifndef WEFT_CUDA_GRID
#define WEFT_CUDA_GRID

#include <cub/block/block_reduce.cuh>
#include <cub/warp/warp_reduce.cuh>

#include "common/device/cuda/launcher.h"

namespace weft::cuda {

constexpr int kWarp = 32;
constexpr int kBlock = 256;

// The threads that share a row: a warp or a block. Each keeps to the same columns in every call, and none sees what
// another has written.
struct Crew {
  __device__ bool leads() const { return lane == 0; }

  template <class Body>
  __device__ void each(int64_t columns, Body body) const {
    for (int64_t column = lane; column < columns; column += lanes) body(column);
  }

  // Every thread gets the result.
  template <class T, class Term, class Combine>
  __device__ T reduce(int64_t columns, T neutral, Term term, Combine combine) const {
    T own = neutral;
    each(columns, [&](int64_t column) { own = combine(own, static_cast<T>(term(column))); });
    if (lanes == kWarp) {
      __shared__ typename cub::WarpReduce<T>::TempStorage rooms[kBlock / kWarp];
      return __shfl_sync(~0U, cub::WarpReduce<T>(rooms[threadIdx.x / kWarp]).Reduce(own, combine), 0);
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

}  // namespace weft::cuda

#endif
