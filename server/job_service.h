#pragma once

#include "server/dashboard.h"
#include "server/job_store.h"
#include "server/supervisor.h"

namespace weft {

// A lasting cluster's coordinator: takes jobs into a durable queue, and runs them one at a time on the nodes that are
// there. The oldest job whose nodes are present goes first.
class JobService {
 public:
  JobService(Network& network, const std::filesystem::path& state, Planner planner, Log log,
             Charter charter = chart_nothing);

  const std::string& address() const { return coordinator_.address(); }

  // Returns after stop(). A job that is running saves its state, and goes on under the next coordinator.
  void serve();
  // These two from any thread.
  void stop();
  Overview overview();

 private:
  struct Turn {
    uint64_t id;
    Quota quota;
    Team team;
  };

  void requeue_interrupted_jobs();
  std::optional<Turn> next_turn();
  void run(const Turn& turn);
  void finish(uint64_t id, const std::optional<wire::Failure>& failure);
  void note(uint64_t id, const std::string& text);

  wire::Reply answer(const wire::Request& request);
  void list_jobs(wire::Reply& status);
  void cancel(wire::JobRecord& record);

  const Planner planner_;
  const Charter charter_;
  const Log log_;

  std::mutex mutex_;
  std::condition_variable changed_;
  JobStore store_;
  // Of the running job.
  bool cancelled_ = false;
  std::shared_ptr<const Report> report_;
  bool stopping_ = false;

  // Last, because its threads call answer.
  Coordinator coordinator_;
};

}  // namespace weft
