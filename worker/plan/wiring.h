#pragma once

#include "worker/plan/division.h"

namespace weft {

// Fills in the plan's values, parts, reporters and pieces: each layer's parts on their workers, and the
// connection layers between them.
void wire_parts(const Graph& graph, const std::vector<Group>& groups, plan::Plan& plan);

}  // namespace weft
