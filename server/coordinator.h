#pragma once

#include <map>

#include "common/node/node.h"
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

// Leads every job, on one thread or on many processes: it keeps the list of members, hands out the plan, collects
// the measurements and saves the model. It watches every member's heartbeat.
class Coordinator {
 public:
  explicit Coordinator(Network& network);

  const std::string& address() const { return port_->address(); }

  // Waits for the plan's nodes to join, and runs the job on them. Throws a RunError that names the node that failed
  // or fell silent, or an InputError if a node found the input wrong.
  Outcome run(const Run& run);

  // Ends the run with this message, unless it has already failed. From any thread.
  void fail(const std::string& reason);

 private:
  struct Member {
    std::string name;
    Silence silence;
  };

  void receive(wire::Envelope envelope, Payload payload);
  void beat();
  void record_failure(wire::Failure failure);
  // Waits for a message of the current job, or returns an empty one when something else has changed.
  wire::Envelope next_event();

  std::vector<std::string> await_members(const plan::Plan& plan);
  Outcome lead(const Run& run, wire::Assignment assignment, Channels& channels);
  Outcome follow_training(const Run& run, Channels& channels);

  Inbox<wire::Envelope> events_;
  uint64_t generation_ = 0;

  std::mutex mutex_;
  // By address.
  std::map<std::string, Member> members_;
  std::shared_ptr<Channels> channels_;
  double timeout_seconds_ = 0;
  // Runs while members are missing.
  std::optional<Silence> muster_;
  std::optional<wire::Failure> failure_;

  // Last, because their threads use the members above.
  std::unique_ptr<Port> port_;
  std::jthread heartbeat_;
};

}  // namespace weft
