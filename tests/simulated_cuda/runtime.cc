#include <fmt/base.h>
#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <random>
#include <thread>
#include <utility>
#include <vector>

#include "tests/simulated_cuda/card.h"

using weft::simulated::Task;

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name): NVIDIA's names
struct CUgraphNode_st {
  Task task;
  std::vector<cudaGraphNode_t> after;
  // For the next launch.
  size_t turn = 0;
};

struct CUgraph_st {
  std::vector<std::shared_ptr<CUgraphNode_st>> nodes;
};
struct CUgraphExec_st : CUgraph_st {};

struct CUstream_st {
  std::deque<Task> tasks;
  // Set during a capture, with what the next node will follow.
  std::optional<CUgraph_st> captured;
  std::vector<cudaGraphNode_t> last;
};

struct CUevent_st {
  // Of its last record.
  std::shared_ptr<bool> happened = std::make_shared<bool>(true);
};

namespace weft::simulated {
namespace {

constexpr int kCards = 4;
constexpr size_t kMemory = size_t{1} << 30;

// A device belongs to one thread, so each thread has its own streams and memory.
thread_local int current_card = 0;
thread_local std::vector<cudaStream_t> streams;
thread_local std::map<const std::byte*, size_t> allocations;
// For turns and for timings, which differ from run to run.
// NOLINTNEXTLINE(bugprone-throwing-static-initialization)
thread_local std::mt19937 chance(std::random_device{}());

// Any thread may free pinned memory.
std::mutex pinned_mutex;
std::map<const std::byte*, size_t> pinned;

bool holds(const std::map<const std::byte*, size_t>& blocks, const void* address, size_t bytes) {
  const auto* start = static_cast<const std::byte*>(address);
  const auto after = blocks.upper_bound(start);
  return after != blocks.begin() && start + bytes <= std::prev(after)->first + std::prev(after)->second;
}

void protect(int access) {
  for (const auto& [start, bytes] : allocations) mprotect(const_cast<std::byte*>(start), bytes, access);
}

// Runs the streams in a random order, each as far as it can go.
void run_streams() {
  require(!is_capturing(), "the host must not wait during a capture");
  if (std::ranges::all_of(streams, [](cudaStream_t stream) { return stream->tasks.empty(); })) return;
  std::ranges::shuffle(streams, chance);
  protect(PROT_READ | PROT_WRITE);
  for (cudaStream_t stream : streams) {
    while (!stream->tasks.empty() && stream->tasks.front()()) stream->tasks.pop_front();
  }
  protect(PROT_NONE);
}

cudaError_t run_until(const std::function<bool()>& done) {
  for (require(!is_capturing(), "the host must not wait during a capture"); !done(); std::this_thread::yield())
    run_streams();
  return cudaSuccess;
}

// As freeing memory does.
cudaError_t run_all() {
  return run_until(
      [] { return std::ranges::all_of(streams, [](cudaStream_t stream) { return stream->tasks.empty(); }); });
}

}  // namespace

void enqueue_task(cudaStream_t stream, Task task) {
  require(std::ranges::count(streams, stream) == 1, "work goes to one of the thread's own streams");
  if (!stream->captured) return stream->tasks.push_back(std::move(task));
  stream->last = {
      stream->captured->nodes.emplace_back(std::make_shared<CUgraphNode_st>(std::move(task), stream->last)).get()};
}

void enqueue(cudaStream_t stream, std::function<void()> work) {
  enqueue_task(stream, [work = std::move(work)] { return work(), true; });
}

bool is_capturing() {
  return std::ranges::any_of(streams, [](cudaStream_t stream) { return stream->captured.has_value(); });
}

void require(bool condition, const char* rule) {
  if (condition) return;
  fmt::println(stderr, "simulated CUDA: {}", rule);
  std::abort();
}

void require_on_card(const void* address, size_t bytes, size_t alignment) {
  require(bytes == 0 || holds(allocations, address, bytes), "the memory is not all on the card");
  require(reinterpret_cast<uintptr_t>(address) % alignment == 0, "the memory is not aligned as promised");
}

float number_at(const void* numbers, int64_t index, bool narrow) {
  if (!narrow) return static_cast<const float*>(numbers)[index];
  return std::bit_cast<float>(uint32_t{static_cast<const uint16_t*>(numbers)[index]} << 16U);
}

float as_tf32(float value) { return std::bit_cast<float>((std::bit_cast<uint32_t>(value) + 0x1000U) & ~0x1FFFU); }

}  // namespace weft::simulated

using namespace weft::simulated;

const char* cudaGetErrorString(cudaError_t /*error*/) { return "a simulated failure"; }
cudaError_t cudaGetLastError() { return cudaSuccess; }
cudaError_t cudaGetDeviceCount(int* count) { return *count = kCards, cudaSuccess; }
cudaError_t cudaGetDevice(int* card) { return *card = current_card, cudaSuccess; }
cudaError_t cudaSetDevice(int card) { return current_card = card, cudaSuccess; }

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int card) {
  *properties = {.name = "simulated card", .uuid = {{static_cast<char>(card)}}, .major = 9};
  return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  *free = *total = kMemory;
  for (const auto& [start, bytes] : allocations) *free -= bytes;
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** address, size_t bytes) {
  require(!is_capturing(), "nothing is allocated during a capture");
  size_t free = 0;
  size_t total = 0;
  cudaMemGetInfo(&free, &total);
  if (bytes > free) return cudaErrorMemoryAllocation;
  *address = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  // NaN
  std::memset(*address, 0xFF, bytes);
  allocations[static_cast<std::byte*>(*address)] = bytes;
  protect(PROT_NONE);
  return cudaSuccess;
}

cudaError_t cudaFree(void* address) {
  run_all();
  const auto block = allocations.extract(static_cast<std::byte*>(address));
  require(!block.empty(), "memory is freed by the thread that allocated it");
  return munmap(address, block.mapped()), cudaSuccess;
}

cudaError_t cudaMallocHost(void** address, size_t bytes) {
  require(!is_capturing(), "nothing is allocated during a capture");
  *address = std::aligned_alloc(256, (bytes + 255) / 256 * 256);
  const std::scoped_lock lock(pinned_mutex);
  pinned[static_cast<std::byte*>(*address)] = bytes;
  return cudaSuccess;
}

cudaError_t cudaFreeHost(void* address) {
  run_all();
  const std::scoped_lock lock(pinned_mutex);
  pinned.erase(static_cast<std::byte*>(address));
  return std::free(address), cudaSuccess;
}

cudaError_t cudaMemsetAsync(void* address, int value, size_t bytes, cudaStream_t stream) {
  require_on_card(address, bytes);
  enqueue(stream, [=] { std::memset(address, value, bytes); });
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind, cudaStream_t stream) {
  if (kind == cudaMemcpyDeviceToDevice) {
    require_on_card(to, bytes);
    require_on_card(from, bytes);
    return enqueue(stream, [=] { std::memcpy(to, from, bytes); }), cudaSuccess;
  }
  const bool uploads = kind == cudaMemcpyHostToDevice;
  require_on_card(uploads ? to : from, bytes);
  std::unique_lock lock(pinned_mutex);
  const bool is_pinned = holds(pinned, uploads ? from : to, bytes);
  lock.unlock();
  // Other memory is read at once, or written before the call returns.
  const auto* start = static_cast<const std::byte*>(from);
  const auto early = uploads && !is_pinned ? std::vector(start, start + bytes) : std::vector<std::byte>();
  enqueue(stream, [=] { std::copy_n(early.empty() ? start : early.data(), bytes, static_cast<std::byte*>(to)); });
  return uploads || is_pinned ? cudaSuccess : cudaStreamSynchronize(stream);
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned /*flags*/) {
  return streams.push_back(*stream = new CUstream_st), cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  cudaStreamSynchronize(stream);
  std::erase(streams, stream);
  return delete stream, cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return run_until([&] { return stream->tasks.empty(); });
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
  run_streams();
  return stream->tasks.empty() ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  enqueue_task(stream, [happened = event->happened] { return *happened; });
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  return *event = new CUevent_st, cudaSuccess;
}
cudaError_t cudaEventDestroy(cudaEvent_t event) { return delete event, cudaSuccess; }

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  require(!is_capturing(), "Weft captures no events");
  enqueue(stream, [happened = event->happened = std::make_shared<bool>()] { *happened = true; });
  return cudaSuccess;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  return run_until([&] { return *event->happened; });
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  require(*start->happened && *end->happened, "both events must have happened");
  return *milliseconds = std::uniform_real_distribution<float>(1, 9)(chance), cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  require(mode == cudaStreamCaptureModeThreadLocal, "a capture must not forbid other threads' calls");
  stream->last.clear();
  return stream->captured.emplace(), cudaSuccess;
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* status, unsigned long long* /*id*/,
                                     cudaGraph_t* /*graph*/, const cudaGraphNode_t** nodes,
                                     const cudaGraphEdgeData** /*edges*/, size_t* count) {
  *status = stream->captured ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
  *nodes = stream->last.data();
  return *count = stream->last.size(), cudaSuccess;
}

cudaError_t cudaStreamUpdateCaptureDependencies(cudaStream_t stream, cudaGraphNode_t* nodes,
                                                const cudaGraphEdgeData* /*edges*/, size_t count, unsigned flags) {
  require(stream->captured && flags == cudaStreamSetCaptureDependencies, "Weft replaces a capture's dependencies");
  return stream->last.assign(nodes, nodes + count), cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  return *graph = new CUgraph_st{*std::exchange(stream->captured, std::nullopt)}, cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* ready, cudaGraph_t graph, unsigned long long /*flags*/) {
  return *ready = new CUgraphExec_st{*graph}, cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graph, cudaStream_t stream) {
  // Most nodes come soon after those that they follow, and some very late.
  std::vector<cudaGraphNode_t> order;
  for (const auto& node : graph->nodes) {
    node->turn = 0;
    for (cudaGraphNode_t earlier : node->after) node->turn = std::max(node->turn, earlier->turn);
    node->turn += size_t{1} << (chance() % 16);
    order.push_back(node.get());
  }
  std::ranges::sort(order, {}, &CUgraphNode_st::turn);
  for (cudaGraphNode_t node : order) enqueue_task(stream, node->task);
  return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) { return delete graph, cudaSuccess; }
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graph) { return delete graph, cudaSuccess; }
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
