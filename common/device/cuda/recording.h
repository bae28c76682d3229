#pragma once

#include "common/device/cuda/runtime.h"

namespace weft::cuda {

// Launches that are replayed as one graph, from their second time on. In it, each waits only for those whose memory it
// shares, so updates and weights' gradients run beside the rest of backward.
class Recording {
 public:
  Recording(std::vector<Launch> launches, cudaStream_t stream) : launches_(std::move(launches)), stream_(stream) {}

  void play();

 private:
  void capture();
  void capture_stretch(std::span<const Launch> stretch);

  std::vector<Launch> launches_;
  cudaStream_t stream_;
  bool has_run_ = false;
  Owner<cudaGraphExec_t, cudaGraphExecDestroy> graph_;
};

}  // namespace weft::cuda
