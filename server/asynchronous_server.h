#pragma once

#include "common/node/node.h"
#include "common/params/shard.h"

namespace weft {

// A server that applies each group's gradient as it arrives, and holds back the answer to a group that is too far
// ahead. The first server chooses the order, and the others follow it, so that all hold one version of the model.
std::unique_ptr<Role> make_asynchronous_server(const plan::Plan& plan, int node, Channels& channels,
                                               std::unique_ptr<Device> device);

// Both send the shard's values to one group, from a copy, so that updates need not wait for the group.
struct Answers {
  // Moved on by the momentum of the updates that other groups will make meanwhile. Otherwise staleness acts as further
  // momentum, which costs accuracy.
  Script ahead;
  Script exact;
};
Answers answer_scripts(const plan::Plan& plan, const Shard& shard, int turn, Arena& arena);

}  // namespace weft
