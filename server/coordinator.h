#pragma once

#include "common/node/node.h"
#include "server/roster.h"
#include "server/survey_book.h"
#include "server/training.h"

namespace weft {

// Leads every job, on one thread or on many hosts. It keeps the roster, watches the heartbeats of a job's nodes, and
// answers requests. One thread, which leads, calls whatever waits; the rest may be called from any.
class Coordinator {
 public:
  // Answers the requests that concern jobs, on the coordinator's own thread. It may throw.
  using Desk = std::function<wire::Reply(const wire::Request&)>;

  explicit Coordinator(Network& network, Log log = log_nothing, Desk desk = nullptr);
  ~Coordinator();

  const std::string& address() const { return port_->address(); }

  Team choose_team(const Quota& quota);
  void list_members(wire::Reply& status);
  // Waits until there are enough members, logging who is missing; with `seconds`, for no longer.
  Team await_team(int workers, int servers, std::optional<double> seconds);
  // After a loss: waits briefly for each member's next heartbeat. Those that send none are not chosen until they do.
  void call_roll();
  // Waits until a member joins, or for a heartbeat period.
  void pause();

  // These three throw a LinkError if a node or a connection is lost, and otherwise the error of a node that failed.
  plan::DataShape inspect(const proto::Job& job, const wire::Member& worker);
  Outcome run(const Run& run, const Team& team);
  // Measures what it has not measured lately.
  plan::Survey survey(const proto::Job& job, const plan::DataShape& data, const Team& team, bool has_run);

  // Ends the wait or the run with this message, and every later one until forgive(). The first reason stands.
  void fail(const std::string& reason);
  // The same, but a run may save its state first, unless this is the second call.
  void interrupt(const std::string& reason);
  // Whether a run should save its state and end: it is interrupted, or one of its nodes wants to leave.
  bool wants_stop();
  void forgive();
  // Tells every member to leave.
  void dismiss();

 private:
  // A member that is being waited on.
  struct Seat {
    wire::Member member;
    Silence silence;
  };
  class Engagement;

  using NextEvent = std::function<wire::Envelope()>;
  // Sends each member the assignment, as `adapt` leaves it for that node, and ends the job when `lead` does.
  void engage(wire::Assignment common, const Team& team, bool has_run,
              const std::function<void(wire::Assignment&)>& adapt,
              const std::function<void(Channels&, const NextEvent&)>& lead);

  void receive(wire::Envelope envelope, Payload payload);
  void hear(const wire::Member& member);
  void beat();
  void record_trouble(wire::Failure trouble);
  void throw_if_failed();
  // Waits for a message, or returns an empty one when something else may have changed.
  wire::Envelope next_event();
  void work_desk();
  void handle(const wire::Envelope& envelope);
  void answer(const wire::Request& request, uint32_t protocol);

  const Log log_;
  const Desk desk_;
  // The leading thread's.
  SurveyBook surveys_;
  Inbox<wire::Envelope> events_;
  // Whatever needs an answer, since the port's thread may not send. An empty one ends the desk's thread.
  Inbox<std::optional<wire::Envelope>> mail_;

  std::mutex mutex_;
  Roster roster_;
  std::vector<Seat> seats_;
  double timeout_seconds_ = 0;
  bool has_run_ = false;
  std::shared_ptr<Channels> channels_;
  // Whether heartbeats and newcomers wake the leading thread.
  bool waiting_ = false;
  // What went wrong among the seats.
  std::optional<wire::Failure> trouble_;
  std::optional<std::string> failure_, interruption_;

  // Last, because their threads use the members above.
  std::unique_ptr<Port> port_;
  std::jthread desk_thread_;
  std::jthread heartbeat_;
};

}  // namespace weft
