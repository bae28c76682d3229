#pragma once

#include "worker/graph/graph.h"

namespace weft {

// By worker: how many micro-batches it takes forward before it takes the first backward, beyond that one. After that it
// takes one each way in turn. A worker leads those that only come after it, so that their work overlaps; workers that
// feed each other both ways keep in step, which is why no order can deadlock.
std::vector<int> pipeline_leads(const Graph& graph, const plan::Plan& plan);

}  // namespace weft
