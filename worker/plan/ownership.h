#pragma once

#include "worker/graph/graph.h"

namespace weft {

// Packs a wired plan's pieces into buckets, cuts those into chunks, and gives each chunk an owner: a server if there
// are any, or else one of its users.
void assign_owners(const Graph& graph, plan::Plan& plan);

}  // namespace weft
