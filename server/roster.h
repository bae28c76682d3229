#pragma once

#include <functional>
#include <list>
#include <set>
#include <vector>

#include "common/transport/heartbeat.h"
#include "proto/service.pb.h"

namespace weft {

// What a job asks of the roster.
struct Quota {
  // A count that is absent stands for all that are there.
  std::optional<int> workers, servers;
  // Take fewer rather than wait, down to one worker.
  bool makes_do = false;
  // Even so, the workers that pin these ranks must be there.
  std::set<int> needed;
  // The instances that it will not have.
  std::set<uint64_t> benched;
};

// The members chosen for one job, workers first and each by rank; or, if there are too few, who is missing.
struct Team {
  std::vector<wire::Member> members;
  std::vector<std::string> missing;

  int count(plan::Node::Role role) const;
  // Each of the plan's nodes gets what its user chose; else what the plan has; else its part of its machine's cores.
  void give_threads(plan::Plan& plan, const std::function<bool(int node)>& is_busy) const;
  // What the user should know about running the job on these members.
  std::vector<std::string> notes(const proto::Job& job, const plan::Plan& plan) const;
};

// "worker 1 (node7, 10.0.0.7:40123)", or without the rank if it has none.
std::string describe_member(const wire::Member& member);

// The nodes whose heartbeats the coordinator hears, in the order in which they joined. It has no lock of its own.
class Roster {
 public:
  // Returns whether it is a newcomer.
  bool hear(const wire::Member& member);
  // Once a heartbeat period. Returns the members that have left or fallen silent, but keeps those `engaged` in a job,
  // whose own timeout applies.
  std::vector<wire::Member> beat(const std::set<std::string>& engaged);

  std::vector<wire::Member> all() const;

  // Takes every member out of choice until it is heard again.
  void doubt_all();
  bool has_doubts() const;
  // Gives each member a rank.
  Team choose(const Quota& quota) const;

 private:
  struct Entry {
    wire::Member member;
    Silence silence;
    bool doubted = false;
  };

  void choose_role(plan::Node::Role role, const Quota& quota, Team& team) const;

  std::list<Entry> entries_;
};

}  // namespace weft
