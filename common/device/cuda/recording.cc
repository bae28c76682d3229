#include "common/device/cuda/recording.h"

#include <bitset>
#include <utility>

namespace weft::cuda {
namespace {

// Launches are compared in pairs, and so only within stretches of this many, which follow one another.
constexpr size_t kStretch = 1024;

using Nodes = std::vector<cudaGraphNode_t>;

// Addresses.
struct Footprint {
  explicit Footprint(const Launch& launch) : reads(ranges_of(launch.reads)), writes(ranges_of(launch.writes)) {}

  bool conflicts_with(const Footprint& other) const {
    return overlap(writes, other.writes) || overlap(writes, other.reads) || overlap(reads, other.writes);
  }

  static std::vector<Range> ranges_of(const std::vector<Tensor>& tensors) {
    std::vector<Range> ranges;
    for (const Tensor& tensor : tensors) {
      const auto start = reinterpret_cast<int64_t>(tensor.data());
      if (tensor) ranges.push_back({start, start + tensor.extent() * tensor.element_bytes()});
    }
    return ranges;
  }

  static bool overlap(const std::vector<Range>& some, const std::vector<Range>& others) {
    return std::ranges::any_of(some, [&](Range one) {
      return std::ranges::any_of(others, [&](Range other) { return !intersect(one, other).empty(); });
    });
  }

  std::vector<Range> reads, writes;
};

// What the next captured kernel will wait for.
Nodes last_nodes(cudaStream_t stream) {
  cudaStreamCaptureStatus status{};
  const cudaGraphNode_t* nodes = nullptr;
  size_t count = 0;
  check(cudaStreamGetCaptureInfo(stream, &status, nullptr, nullptr, &nodes, nullptr, &count));
  return {nodes, nodes + count};
}

void wait_only_for(cudaStream_t stream, Nodes nodes) {
  std::ranges::sort(nodes);
  nodes.erase(std::ranges::unique(nodes).begin(), nodes.end());
  check(cudaStreamUpdateCaptureDependencies(stream, nodes.data(), nullptr, nodes.size(),
                                            cudaStreamSetCaptureDependencies));
}

}  // namespace

void Recording::play() {
  // The first time loads kernels, which is not allowed during a capture; and many programs run only once.
  if (!std::exchange(has_run_, true)) {
    for (const Launch& launch : launches_) launch.run();
    return;
  }
  if (!graph_) capture();
  check(cudaGraphLaunch(graph_.get(), stream_));
}

void Recording::capture() {
  // Other threads' devices go on as they please.
  check(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeThreadLocal));
  std::exception_ptr failure;
  try {
    for (size_t first = 0; first < launches_.size(); first += kStretch)
      capture_stretch(std::span(launches_).subspan(first, std::min(kStretch, launches_.size() - first)));
  } catch (...) {
    failure = std::current_exception();
  }
  cudaGraph_t captured = nullptr;
  const cudaError_t status = cudaStreamEndCapture(stream_, &captured);
  const Owner<cudaGraph_t, cudaGraphDestroy> owner(captured);
  if (failure) std::rethrow_exception(failure);
  check(status);
  cudaGraphExec_t graph = nullptr;
  check(cudaGraphInstantiate(&graph, captured, 0));
  graph_.reset(graph);
}

void Recording::capture_stretch(std::span<const Launch> stretch) {
  const std::vector<Footprint> footprints(stretch.begin(), stretch.end());
  const Nodes start = last_nodes(stream_);
  // By launch: its last nodes, and the launches that it follows, itself among them.
  std::vector<Nodes> ends;
  std::vector<std::bitset<kStretch>> ancestors;
  // The last nodes of as few launches as it takes to follow all the earlier ones that are wanted.
  const auto follow_all = [&](const auto& is_wanted) {
    Nodes nodes;
    std::bitset<kStretch> followed;
    for (size_t earlier = ends.size(); earlier-- > 0;) {
      if (followed[earlier] || !is_wanted(earlier)) continue;
      followed |= ancestors[earlier];
      nodes.append_range(ends[earlier]);
    }
    wait_only_for(stream_, followed.any() ? nodes : start);
    return followed;
  };
  for (size_t at = 0; at < stretch.size(); ++at) {
    ancestors.push_back(
        follow_all([&](size_t earlier) { return footprints[at].conflicts_with(footprints[earlier]); }).set(at));
    stretch[at].run();
    ends.push_back(last_nodes(stream_));
  }
  follow_all([](size_t) { return true; });
}

}  // namespace weft::cuda
