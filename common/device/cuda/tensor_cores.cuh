// A warp's products of bfloat16 matrices, for sm_80 and later. A warp holds a strip of 16 rows, of which each thread
// has two neighbours in every eight columns of two rows, its *halves*. The PTX manual gives the layouts, under
// mma.m16n8k16.
#pragma once

#include "common/device/cuda/pieces.cuh"

namespace weft::cuda {

constexpr int kStripRows = 16;

WEFT_FUNCTOR int own_row(int half) { return threadIdx.x % kWarp / 4 + 8 * half; }
WEFT_FUNCTOR int own_column() { return threadIdx.x % 4 * 2; }

// Of the four threads that share a row.
template <class Combine>
WEFT_FUNCTOR float across_row(float value, Combine combine) {
  value = combine(value, __shfl_xor_sync(~0U, value, 1));
  return combine(value, __shfl_xor_sync(~0U, value, 2));
}

WEFT_FUNCTOR float power_of_two(float exponent) {
  float power;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(exponent));
  return power;
}

WEFT_FUNCTOR uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

// To shared memory, without waiting; or zeros, unless they exist.
WEFT_FUNCTOR void fetch_16_bytes(void* to, const void* from, bool exist) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)), "l"(from), "r"(exist ? 16 : 0)
               : "memory");
}

// Calls use(i) for each i, once what fetch(i) began has arrived, and while what fetch(i + 1) began is on its way.
template <class Fetch, class Use>
WEFT_FUNCTOR void pipeline(int count, Fetch fetch, Use use) {
  fetch(0);
  for (int i = 0; i < count; ++i) {
    asm volatile("cp.async.wait_all;" ::: "memory");
    __syncthreads();
    if (i + 1 < count) fetch(i + 1);
    use(i);
  }
}

// A matrix in global memory. What lies outside it is read as zero, and never written.
struct Sheet {
  WEFT_FUNCTOR bool has(int row, int column) const { return row < rows && column < columns; }
  WEFT_FUNCTOR int64_t position(int row, int column) const { return start + row * stride + column; }
  WEFT_FUNCTOR const __nv_bfloat16* at(int row, int column) const {
    return static_cast<const __nv_bfloat16*>(numbers.address) + position(row, column);
  }

  Numbers numbers;
  int64_t start, stride;
  int rows, columns;
};

// A strip in fp32.
template <int kColumns>
struct Sums {
  // Calls visit(own number, the other's, half, column).
  template <class Visit>
  WEFT_FUNCTOR void each_with(Sums& other, Visit visit) {
#pragma unroll
    for (int eight = 0; eight < kColumns / 8; ++eight) {
#pragma unroll
      for (int i = 0; i < 4; ++i)
        visit(numbers[eight][i], other.numbers[eight][i], i / 2, 8 * eight + own_column() + i % 2);
    }
  }
  // Calls visit(number, row, column).
  template <class Visit>
  WEFT_FUNCTOR void each(Visit visit) {
    each_with(*this, [&](float& number, float&, int half, int column) { visit(number, own_row(half), column); });
  }
  template <class Visit>
  WEFT_FUNCTOR void each_in_row(int wanted_half, Visit visit) {
    each_with(*this, [&](float& number, float&, int half, int) {
      if (half == wanted_half) visit(number);
    });
  }

  WEFT_FUNCTOR void store(const Sheet& sheet, int first_row) const {
#pragma unroll
    for (int i = 0; i < kColumns / 4; ++i) {
      const int row = first_row + own_row(i % 2);
      const int column = i / 2 * 8 + own_column();
      const Pack<2> pair{numbers[i / 2][i % 2 * 2], numbers[i / 2][i % 2 * 2 + 1]};
      if (sheet.has(row, column)) Piece<2>{row, column, sheet.position(row, column)}.put(sheet.numbers, pair);
    }
  }

  float numbers[kColumns / 8][4];
};

// A strip in bfloat16, which is a product's left factor.
template <int kColumns>
struct Strip {
  WEFT_FUNCTOR Strip(const Sheet& sheet, int first_row) {
#pragma unroll
    for (int i = 0; i < kColumns / 4; ++i) {
      const int row = first_row + own_row(i % 2);
      const int column = i / 2 * 8 + own_column();
      pairs[i] = sheet.has(row, column) ? *reinterpret_cast<const uint32_t*>(sheet.at(row, column)) : 0;
    }
  }

  WEFT_FUNCTOR explicit Strip(const Sums<kColumns>& sums) {
#pragma unroll
    for (int i = 0; i < kColumns / 4; ++i) {
      const float* pair = sums.numbers[i / 2] + i % 2 * 2;
      asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pairs[i]) : "f"(pair[1]), "f"(pair[0]));
    }
  }

  WEFT_FUNCTOR float dot_in_row(int half, const Strip& other) const {
    float sum = 0;
#pragma unroll
    for (int eight = 0; eight < kColumns / 8; ++eight) {
      const uint32_t a = pairs[2 * eight + half];
      const uint32_t b = other.pairs[2 * eight + half];
      sum += __uint_as_float(a << 16U) * __uint_as_float(b << 16U) +
             __uint_as_float(a & 0xFFFF0000U) * __uint_as_float(b & 0xFFFF0000U);
    }
    return across_row(sum, [](float a, float b) { return a + b; });
  }

  // [eight columns][half]
  uint32_t pairs[kColumns / 4];
};

// A product's right factor, in shared memory.
template <int kRows, int kColumns>
struct alignas(16) Tile {
  template <int kThreads>
  WEFT_FUNCTOR void fetch(const Sheet& sheet, int first_row) {
    constexpr int kInRow = kColumns / 8;
    const int column = threadIdx.x % kInRow * 8;
#pragma unroll
    for (int turn = 0; turn < kRows * kInRow / kThreads; ++turn) {
      const int row = turn * (kThreads / kInRow) + threadIdx.x / kInRow;
      const bool exist = sheet.has(first_row + row, column);
      fetch_16_bytes(&numbers[row][column], exist ? sheet.at(first_row + row, column) : sheet.at(0, 0), exist);
    }
  }

  // The gap puts neighbouring rows in different banks.
  __nv_bfloat16 numbers[kRows][kColumns + 8];
};

WEFT_FUNCTOR void multiply_add(float (&sums)[4], const uint32_t* left, uint32_t upper, uint32_t lower) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(upper), "r"(lower));
}

// The strip times the tile's transpose.
template <int kRows, int kDepth>
WEFT_FUNCTOR Sums<kRows> times_turned(const Strip<kDepth>& strip, const Tile<kRows, kDepth>& tile) {
  const int lane = threadIdx.x % kWarp;
  Sums<kRows> sums{};
#pragma unroll
  for (int depth = 0; depth < kDepth; depth += 16) {
#pragma unroll
    for (int row = 0; row < kRows; row += 16) {
      uint32_t right[4];
      asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                   : "=r"(right[0]), "=r"(right[1]), "=r"(right[2]), "=r"(right[3])
                   : "r"(shared_address(&tile.numbers[row + lane % 8 + lane / 16 * 8][depth + lane / 8 % 2 * 8])));
      multiply_add(sums.numbers[row / 8], strip.pairs + depth / 4, right[0], right[1]);
      multiply_add(sums.numbers[row / 8 + 1], strip.pairs + depth / 4, right[2], right[3]);
    }
  }
  return sums;
}

template <int kDepth, int kColumns>
WEFT_FUNCTOR void add_product(Sums<kColumns>& sums, const Strip<kDepth>& strip, const Tile<kDepth, kColumns>& tile) {
  const int lane = threadIdx.x % kWarp;
#pragma unroll
  for (int depth = 0; depth < kDepth; depth += 16) {
#pragma unroll
    for (int column = 0; column < kColumns; column += 16) {
      uint32_t right[4];
      asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                   : "=r"(right[0]), "=r"(right[1]), "=r"(right[2]), "=r"(right[3])
                   : "r"(shared_address(&tile.numbers[depth + lane % 16][column + lane / 16 * 8])));
      multiply_add(sums.numbers[column / 8], strip.pairs + depth / 4, right[0], right[1]);
      multiply_add(sums.numbers[column / 8 + 1], strip.pairs + depth / 4, right[2], right[3]);
    }
  }
}

}  // namespace weft::cuda
