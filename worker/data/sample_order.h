#pragma once

#include <vector>

#include "common/random.h"

namespace weft {

// std::shuffle may give another order under another standard library.
inline void shuffle(std::vector<int64_t>& samples, const RandomStream& stream) {
  for (int64_t i = std::ssize(samples) - 1; i > 0; --i) std::swap(samples[i], samples[stream.below(i, i + 1)]);
}

// Cuts the samples into `streams` runs and deals them out in turn, so that each row of a batch goes on from the same
// row of the batch before.
inline std::vector<int64_t> in_streams(const std::vector<int64_t>& samples, int64_t streams) {
  std::vector<int64_t> order(samples.size());
  auto next = samples.begin();
  for (int64_t stream = 0; stream < streams; ++stream) {
    for (size_t at = stream; at < order.size(); at += streams) order[at] = *next++;
  }
  return order;
}

}  // namespace weft
