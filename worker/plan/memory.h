#pragma once

#include <string>
#include <vector>

#include "proto/survey.pb.h"

namespace weft {

// Memory that some nodes must fit into together: a machine's, a node's own limit, or a card's.
struct MemoryPool {
  std::string name;
  uint64_t bytes;
  std::vector<int> nodes;
};

std::vector<MemoryPool> memory_pools(const plan::Survey& survey);

// The most that any pool's nodes need, by node number, over what it has.
double memory_load(const plan::Survey& survey, const std::vector<double>& needs);

}  // namespace weft
