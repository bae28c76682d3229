#pragma once

#include <list>
#include <set>
#include <vector>

#include "common/transport/heartbeat.h"
#include "proto/service.pb.h"

namespace weft {

// The members chosen for one job, workers first and each by rank; or, if there are too few, who is missing.
struct Team {
  std::vector<wire::Member> members;
  std::vector<std::string> missing;

  int count(plan::Node::Role role) const;
  // What the user should know about running the job on these members.
  std::vector<std::string> warnings(const proto::Job& job) const;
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

  // Gives each member a rank and threads. A count that is absent stands for all that are there.
  Team choose(std::optional<int> workers, std::optional<int> servers) const;

 private:
  struct Entry {
    wire::Member member;
    Silence silence;
  };

  void choose_role(plan::Node::Role role, std::optional<int> wanted, Team& team) const;

  std::list<Entry> entries_;
};

}  // namespace weft
