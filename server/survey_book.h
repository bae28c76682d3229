#pragma once

#include "common/clock.h"
#include "proto/wire.pb.h"
#include "server/roster.h"

namespace weft {

// The members' names and memory, which need no measuring.
plan::Survey describe_team(const Team& team);

// Decides what a team should measure, and remembers the findings for a while.
class SurveyBook {
 public:
  // Has the nodes carry out their probes. Both lists are by node number.
  using Measure =
      std::function<std::vector<plan::Survey::Node>(const wire::Assignment&, const std::vector<wire::Probe>&)>;

  plan::Survey survey(const proto::Job& job, const plan::DataShape& data, const Team& team, const Measure& measure);

 private:
  // Both by instance; a pace also by what it depends on.
  std::map<std::pair<uint64_t, uint64_t>, plan::Link> links_;
  std::map<std::pair<uint64_t, size_t>, plan::Pace> paces_;
  Clock::time_point expiry_;
};

}  // namespace weft
