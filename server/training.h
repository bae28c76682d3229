#pragma once

#include "common/transport/channels.h"
#include "server/run_folder.h"
#include "server/weights_file.h"

namespace weft {

// A job that has been checked and planned, and where its results go.
struct Run {
  const proto::Job& job;
  const plan::Plan& plan;
  const std::optional<WeightsFile>& initial_weights;
  RunFolder& folder;
  std::function<void(const StepResult&)> on_step;
};

struct Outcome {
  std::optional<StepResult> last_step;
  std::optional<TestResult> test;
  // Over all nodes and the whole run.
  TrafficBytes bytes_sent{};
};

// The coordinator's side of a job whose nodes have their assignments: starts them, records their measurements and
// saves the model. `next_event` waits for a node's next message, and throws if the job has failed.
Outcome lead_training(const Run& run, Channels& channels, const std::function<wire::Envelope()>& next_event);

}  // namespace weft
