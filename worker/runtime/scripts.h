#pragma once

#include "worker/data/loader.h"
#include "worker/graph/graph.h"
#include "worker/runtime/weights.h"

namespace weft {

enum class Mode : uint8_t { kTrain, kTest };

// One worker's lasting tensors, and the scripts that use them.
class WorkerScripts {
 public:
  // Where its rows of a field are put before a step, one micro-batch after another.
  struct Feed {
    Loader::Feed source;
    Tensor tensor;
  };

  // For a plan of one worker and one micro-batch: a step computes this layer's output and nothing else.
  struct Shown {
    int layer;
    // It takes one sample a stretch at a time, and gives the output for the stretch's last step.
    bool by_stretch = false;
  };

  WorkerScripts(const Graph& graph, const plan::Plan& plan, int worker, Arena& arena,
                std::optional<Shown> shown = std::nullopt);

  // One step on a batch of `samples`, over the whole cluster.
  Script write(Mode mode, int64_t samples) const;
  // The first `steps` of what is fed, at the first of times().
  Script write_stretch(int64_t steps) const;
  Script start_script() const { return weights_.start_script(); }
  // Clears the state that recurrent layers carry in this mode.
  Script forget_script(Mode mode) const;

  Shard& shard() { return weights_.shard(); }
  const Weights& weights() const { return weights_; }
  const std::vector<Feed>& feeds() const { return feeds_; }
  // Holds an int64_t.
  const Tensor& step() const { return step_; }
  // This worker's parts of losses. For each: 1 / what the cluster's sum is divided by, and [micro-batch][its sum].
  const std::vector<const plan::Part*>& losses() const { return losses_; }
  const Tensor& loss_scales() const { return loss_scales_; }
  const Tensor& loss_totals() const { return loss_totals_; }
  // If it holds part of the main loss and there is test data: its rows of a micro-batch, and
  // [micro-batch, row, the numbers of an op::Verdict for each target].
  Range judged_rows() const { return judged_rows_; }
  const Tensor& verdicts() const { return verdicts_; }
  // Of the layer shown, in row-major order.
  const Tensor& output() const { return output_; }
  const Tensor& times() const { return times_; }

 private:
  friend class ScriptWriter;

  void reserve_feeds(Arena& arena);
  void reserve_output(const Shown& shown, Arena& arena);
  Tensor carried_state(int piece, Mode mode) const {
    return mode == Mode::kTrain ? weights_.value(piece) : test_states_.at(piece);
  }

  const Graph& graph_;
  const plan::Plan& plan_;
  const int worker_;
  std::vector<const plan::Part*> parts_;
  std::vector<const plan::Part*> losses_;
  // By layer that has exchanges: its parts on the workers that take the same steps.
  std::map<int, std::vector<const plan::Part*>> siblings_;
  // By worker.
  std::vector<int> leads_;
  Weights weights_;
  std::vector<Feed> feeds_;
  // By piece, so that testing leaves training's state alone.
  std::map<int, Tensor> test_states_;
  // By layer that remembers.
  std::map<int, std::vector<Tensor>> memories_;
  Tensor step_, loss_scales_, loss_totals_, verdicts_, output_, times_;
  Range judged_rows_;
};

// Every mode and batch size that the plan's run meets.
std::vector<std::pair<Mode, int64_t>> step_kinds(const plan::Plan& plan);

Cache cache_of(const proto::Job& job);

}  // namespace weft
