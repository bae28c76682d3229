#pragma once

#include <set>

#include "common/storage/array.h"
#include "proto/wire.pb.h"
#include "worker/runtime/feeder.h"

namespace weft {

struct TrainedNet {
  const proto::Job& job;
  const Graph& graph;
  const plan::DataShape& data;
  // By parameter.
  const std::map<std::string, Array>& weights;
};

// Runs a trained net forward on one device, through the same plan, script and program as a cluster of one worker.
class Inference {
 public:
  // For data of this many samples. With `shown` it gives that layer's output, and without, it tests.
  Inference(const TrainedNet& net, int64_t samples, std::optional<int> shown, std::unique_ptr<Device> device);
  // For `advance` alone, by any of these numbers of steps.
  Inference(const TrainedNet& net, int shown, const std::set<int64_t>& stretches, std::unique_ptr<Device> device);

  // Hands `take` the outputs of each batch, with the index of its first sample.
  void predict(const Dataset& data, const std::function<void(int64_t first, std::span<const float>)>& take);
  wire::Report::Test test(const Dataset& data);
  // Takes the first `steps` of the one sample as those from `time` on, and gives the last one's output.
  std::span<const float> advance(const Dataset& data, int64_t time, int64_t steps);
  // Clears the state that recurrent layers carry from one batch to the next.
  void forget() const { forget_.run(0); }

 private:
  Inference(const TrainedNet& net, int64_t samples, std::optional<WorkerScripts::Shown> shown,
            const std::set<int64_t>& stretches, std::unique_ptr<Device> device);

  std::span<const float> fetch_output(int64_t samples);
  void load(const std::map<std::string, Array>& weights);
  void run(const Loader::Batch& batch);

  const proto::Evaluation evaluation_;
  const Graph graph_;
  const plan::Plan plan_;
  // Nothing is ever sent.
  const std::unique_ptr<Network> network_;
  const std::unique_ptr<Port> port_;
  Channels channels_;
  Machine machine_;
  WorkerScripts scripts_;
  Feeder feeder_;
  Program forget_;
  // By batch size, or by stretch.
  std::map<int64_t, Program> programs_;
  Memory output_;
};

}  // namespace weft
