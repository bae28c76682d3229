#pragma once

#include <string>

#include "common/program/script.h"

namespace weft {

// What a rehearsal needs of a transfer. A large cluster has millions.
struct Cue {
  Transfer::Kind kind;
  Edge edge;
  size_t bytes;
};

// A collective as a meeting of its members, who must agree on what it is.
void add_cues(std::vector<Cue>& cues, const Collective& collective);

// Plays out the transfers of every node, by node number, and throws std::logic_error if the nodes would
// deadlock, send without credit, or disagree on a tensor's size. A script that passes cannot hang, because every edge
// has one sender and one receiver, and so the outcome does not depend on timing.
void rehearse(const std::vector<std::vector<Cue>>& scripts, const std::vector<std::string>& names);

}  // namespace weft
