#pragma once

#include <string>

#include "common/program/script.h"

namespace weft {

// Plays out the transfers of every node's script, by node number, and throws std::logic_error if the nodes would
// deadlock, send without credit, or disagree on a tensor's size. A script that passes cannot hang, because every edge
// has one sender and one receiver, and so the outcome does not depend on timing.
void rehearse(const std::vector<Script>& scripts, const std::vector<std::string>& names);

}  // namespace weft
