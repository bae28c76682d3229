#pragma once

#include <vector>

#include "proto/plan.pb.h"

namespace weft {

// Whether the two can be members of one collective.
bool can_team_up(const plan::Card& a, const plan::Card& b);

// Marks the buckets whose users own them and all have cards that can team up.
void choose_collectives(plan::Plan& plan);

// The chunks of those buckets, as the rounds in which they are reduced: each of one bucket, and in the order in which
// backward completes them. Every worker takes part in its own in this order, so no two can wait for each other.
std::vector<std::vector<int>> collective_rounds(const plan::Plan& plan);

}  // namespace weft
