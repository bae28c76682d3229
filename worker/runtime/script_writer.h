#pragma once

#include <unordered_map>

#include "worker/runtime/scripts.h"

namespace weft {

// Runs a worker's parts forward and backward through each micro-batch, collecting the instructions that they write.
class ScriptWriter {
 public:
  ScriptWriter(const WorkerScripts& worker, Mode mode, int64_t samples, std::optional<Range> stretch = std::nullopt);

  Script write() &&;

 private:
  // One micro-batch.
  struct Pass {
    int index;
    // By the plan's value.
    std::unordered_map<int, Tensor> values, gradients;
    // By the worker's part.
    std::vector<Call> calls;
  };

  void forward(Pass& pass);
  void backward(Pass& pass);
  void keep_last_step(Pass& pass);
  void read(const plan::Part& part, Pass& pass);
  Call prepare(const plan::Part& part, const Pass& pass);
  void locate(const plan::Part& part, const Pass& pass, Call& call) const;
  void backward(const plan::Part& part, Pass& pass, Call& call);
  void carry_states(const plan::Part& part, const Call& call);

  std::shared_ptr<const Layer> layer_of(const plan::Part& part, const Pass& pass) const;
  std::map<int, int> count_uses() const;
  Box box_of(int value, const Pass& pass) const;
  Tensor temporary(int value, const Pass& pass) const;
  bool needs_gradient(int value) const { return mode_ == Mode::kTrain && plan_.values(value).has_gradient(); }

  const WorkerScripts& worker_;
  const plan::Plan& plan_;
  const Mode mode_;
  const int64_t samples_;
  const int passes_;
  // The steps of the sequence that are still needed, if not all.
  std::optional<Range> stretch_;
  Script script_;
  WeightTraffic traffic_;
};

}  // namespace weft
