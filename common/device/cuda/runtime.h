#pragma once

#include <cuda_runtime_api.h>

#include <source_location>

#include "common/device/device.h"

// CUDA's runtime, with owners for its handles and exceptions for its failures.
namespace weft::cuda {

using Location = std::source_location;

[[noreturn]] void fail(const char* library, const std::string& problem, const Location& where);
void check(cudaError_t status, const Location& where = Location::current());

// Owns a library's handle.
template <class Handle, auto kDestroy>
using Owner = std::unique_ptr<std::remove_pointer_t<Handle>, std::integral_constant<decltype(kDestroy), kDestroy>>;

using Stream = Owner<cudaStream_t, cudaStreamDestroy>;
using Event = Owner<cudaEvent_t, cudaEventDestroy>;

// It does not wait for the default stream, which other devices of this process share.
Stream make_stream();
Event make_event(unsigned flags = cudaEventDisableTiming);
// Makes what is queued on `follower` from now on wait for what is queued on `leader` so far.
void follow(cudaStream_t follower, cudaStream_t leader, const Event& event);

// On the calling thread's card, and zeroed in the stream's order. Throws an InputError if there is no room.
Memory allocate(size_t bytes, cudaStream_t stream);
Memory allocate_pinned(size_t bytes);

}  // namespace weft::cuda
