#pragma once

#include "worker/graph/graph.h"
#include "worker/runtime/weights.h"

namespace weft {

enum class Mode : uint8_t { kTrain, kTest };

// Where one worker's rows of a batch are put before a step.
struct Feed {
  Range rows;
  Tensor tensor;
};

// One worker's lasting tensors, and the scripts that use them.
class WorkerScripts {
 public:
  WorkerScripts(const Graph& graph, const plan::Plan& plan, int worker, Arena& arena);

  // One step on a batch of `samples`, over the whole cluster.
  Script write(Mode mode, int64_t samples) const;

  Shard& shard() { return weights_.shard(); }
  const Feed& inputs() const { return inputs_; }
  const Feed& labels() const { return labels_; }
  // One number: 1 / the targets in the cluster's batch.
  const Tensor& loss_scale() const { return loss_scale_; }
  // This worker's parts of losses, and [part][sum of losses, right answers].
  const std::vector<const plan::Part*>& losses() const { return losses_; }
  const Tensor& loss_totals() const { return loss_totals_; }

 private:
  class Writer;

  Feed reserve_feed(plan::Part::KindCase kind, Shape shape, Arena& arena) const;

  const Graph& graph_;
  const plan::Plan& plan_;
  std::vector<const plan::Part*> parts_;
  std::vector<const plan::Part*> losses_;
  Weights weights_;
  Feed inputs_, labels_;
  Tensor loss_scale_, loss_totals_;
};

// Every mode and batch size that the plan's run meets.
std::vector<std::pair<Mode, int64_t>> step_kinds(const plan::Plan& plan);

}  // namespace weft
