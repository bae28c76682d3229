#pragma once

#include <cuda_runtime_api.h>

#include <algorithm>
#include <functional>

// Simulated cards, on which the CUDA module runs without a GPU: the parts of CUDA's runtime, cuBLASLt, cuDNN and NCCL
// that it uses, as their manuals describe them, and as awkward as those allow.
//
// The host faults if it touches a card's memory. Nothing runs until the host waits, and streams then take turns at
// random, as do a graph's nodes. A call that breaks a rule ends the process. Descriptors are checked by the real
// libraries.
namespace weft::simulated {

// Returns false to be tried again later, and holds up its stream meanwhile.
using Task = std::function<bool()>;

void enqueue_task(cudaStream_t stream, Task task);
void enqueue(cudaStream_t stream, std::function<void()> work);
bool is_capturing();

void require(bool condition, const char* rule);
// That the bytes lie in one of the calling thread's allocations, and begin at a multiple of `alignment`.
void require_on_card(const void* address, size_t bytes, size_t alignment = 1);

// Reads a float or a bfloat16.
float number_at(const void* numbers, int64_t index, bool narrow);
// What a tensor core makes of an fp32 factor.
float as_tf32(float value);

// As a trial's factors are, so the libraries can spare themselves its arithmetic.
inline bool are_zeros(const void* data, int64_t count, bool narrow) {
  const auto* bytes = static_cast<const char*>(data);
  return std::all_of(bytes, bytes + count * (narrow ? 2 : 4), std::logical_not());
}

}  // namespace weft::simulated
