#pragma once

#include "worker/runtime/scripts.h"

namespace weft {

// Puts a worker's part of a batch, and whatever else changes from step to step, where its programs read them.
class Feeder {
 public:
  Feeder(const Graph& graph, const plan::Plan& plan, const WorkerScripts& scripts, Device& device);

  // For a loader of what it needs.
  Loader::Settings settings(const Dataset& data, Range batches, bool shuffled) const;
  void feed(const Loader::Batch& batch, int64_t step);

  // By this worker's part of a loss.
  const LossSpec& loss(size_t index) const { return *graph_.layers[scripts_.losses()[index]->layer()].definition.loss; }
  const std::vector<float>& scales() const { return scales_; }

 private:
  const Graph& graph_;
  const plan::Plan& plan_;
  const WorkerScripts& scripts_;
  Device& device_;
  // The host's side of the scripts' tensors.
  int64_t step_ = 0;
  std::vector<float> scales_;
};

}  // namespace weft
