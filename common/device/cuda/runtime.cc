#include "common/device/cuda/runtime.h"

#include <cstring>

#include "common/error.h"
#include "common/text.h"

namespace weft::cuda {
namespace {

// The last owner may be any thread, which must not open another card by chance.
Memory owned(void* address, cudaError_t (*release)(void*)) {
  int card = 0;
  check(cudaGetDevice(&card));
  return {static_cast<std::byte*>(address), [card, release](std::byte* memory) {
            cudaSetDevice(card);
            release(memory);
          }};
}

}  // namespace

void fail(const char* library, const std::string& problem, const Location& where) {
  const std::string_view file = where.file_name();
  throw RunError("{} failed: {} ({}:{})", library, problem, file.substr(file.rfind('/') + 1), where.line());
}

void check(cudaError_t status, const Location& where) {
  if (status == cudaSuccess) return;
  // Or the next launch would be blamed for it.
  cudaGetLastError();
  fail("CUDA", cudaGetErrorString(status), where);
}

Stream make_stream() {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return Stream(stream);
}

Event make_event(unsigned flags) {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, flags));
  return Event(event);
}

void follow(cudaStream_t follower, cudaStream_t leader, const Event& event) {
  check(cudaEventRecord(event.get(), leader));
  check(cudaStreamWaitEvent(follower, event.get(), 0));
}

Memory allocate(size_t bytes, cudaStream_t stream) {
  void* address = nullptr;
  const cudaError_t status = cudaMalloc(&address, std::max<size_t>(bytes, 1));
  if (status == cudaErrorMemoryAllocation) {
    cudaGetLastError();
    size_t free = 0;
    size_t total = 0;
    check(cudaMemGetInfo(&free, &total));
    throw InputError(
        "the job needs {} on its GPU, but only {} of {} are free; end other programs that use the GPU, or use a "
        "smaller "
        "batch_size, more micro_batches, cache: NONE, or a server on the CPU",
        format_bytes(bytes), format_bytes(free), format_bytes(total));
  }
  check(status);
  Memory memory = owned(address, cudaFree);
  check(cudaMemsetAsync(address, 0, bytes, stream));
  return memory;
}

Memory allocate_pinned(size_t bytes) {
  void* address = nullptr;
  check(cudaMallocHost(&address, std::max<size_t>(bytes, 1)));
  std::memset(address, 0, bytes);
  return owned(address, cudaFreeHost);
}

}  // namespace weft::cuda
