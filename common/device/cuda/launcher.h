#pragma once

#include "common/device/cuda/runtime.h"

namespace weft::cuda {

class Tuner;
class Products;
class Convolutions;

// An address in device memory, and the kind of numbers there.
struct Place {
  Place(void* start = nullptr, DataType kind = DataType::kFloat32) : address(start), type(kind) {}
  Place(const Tensor& tensor) : Place(tensor.data<std::byte>(), tensor.type()) {}

  // As far as a library cares.
  int alignment() const {
    const auto bits = reinterpret_cast<uintptr_t>(address) | 16U;
    return static_cast<int>(bits & -bits);
  }

  void* address;
  DataType type;
};

// Handed to the function that launches an operation's kernels.
//
// That function is first called for a *rehearsal*, with addresses that are aligned like the real ones and must not be
// used. Nothing is launched then, but the libraries choose their algorithms, and the scratch memory is counted.
struct Launcher {
  // Scratch memory for the rest of the operation.
  template <class T = float>
  T* take(int64_t count) {
    T* start = reinterpret_cast<T*>(lend(count * sizeof(T)));
    taken += round_up(count * static_cast<int64_t>(sizeof(T)), 256);
    return start;
  }
  // The same for the next launch alone.
  std::byte* lend(size_t bytes) {
    peak = std::max(peak, taken + bytes);
    return scratch + taken;
  }

  cudaStream_t stream;
  Tuner& tuner;
  Products& products;
  Convolutions& convolutions;
  // A copy of the numbers that lasts as long as the device.
  std::function<const float*(const std::vector<float>&)> constant;
  bool bfloat16;
  // Whether each of the operation's tensors begins at a multiple of 16 bytes.
  bool aligned;

  bool rehearses = false;
  std::byte* scratch = nullptr;
  size_t taken = 0, peak = 0;
};

}  // namespace weft::cuda
