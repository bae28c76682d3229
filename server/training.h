#pragma once

#include "common/transport/channels.h"
#include "server/run_folder.h"
#include "server/weights_file.h"

namespace weft {

// A job on one team under one plan, and where its results go.
struct Run {
  const proto::Job& job;
  const plan::Plan& plan;
  // Where it begins, and the weights and state there unless the owners draw them.
  const stored::Checkpoint& origin;
  wire::Start start;
  std::optional<WeightsFile>& weights;
  RunFolder& folder;
  // Whether the job has trained before, on any team.
  bool has_run;
  std::function<void(const StepResult&)> on_step;
  std::function<void(const TestResult&, const stored::Standing&)> on_test;
  std::function<void(int node, const wire::TimeUse&)> on_time_use;
  // Asked often. Once it says so, the run takes a checkpoint and ends early.
  std::function<bool()> should_stop;
};

struct Outcome {
  // Whether the model has been saved.
  bool finished = false;
  // Where it ended. If the model has been saved before the plan's last step, it stopped early.
  int64_t step = 0;
  stored::Standing standing;
  std::optional<StepResult> last_step;
  std::optional<TestResult> test;
  // Over all nodes, since the run's start.
  TrafficBytes bytes_sent{};
};

// The coordinator's side of a job whose nodes have their assignments: gives them their orders, records their
// measurements, and saves checkpoints and the model. `next_event` waits for a node's next message or for a heartbeat,
// and throws if the job has failed.
Outcome lead_training(const Run& run, Channels& channels, const std::function<wire::Envelope()>& next_event);

}  // namespace weft
