#include "common/device/cuda/tuner.h"

#include <cmath>
#include <utility>

#include "common/error.h"

namespace weft::cuda {
namespace {

// A smaller problem takes about as long as its launch, whichever way it is solved.
constexpr double kFewestProducts = 2e7;
// A later way must gain this much, so that noise seldom changes the choice.
constexpr float kMargin = 0.95F;
constexpr int kRounds = 3;

}  // namespace

size_t Tuner::choose(const std::string& problem, double products, size_t ways, const Trial& trial) {
  if (ways == 1 || products < kFewestProducts) return 0;
  const auto known = algorithms_.find(problem);
  // Another version of the library may offer fewer.
  if (known != algorithms_.end() && known->second >= 0 && std::cmp_less(known->second, ways)) return known->second;
  return algorithms_[problem] = static_cast<int>(fastest(ways, trial));
}

size_t Tuner::fastest(size_t ways, const Trial& trial) const {
  std::vector<Memory> memory;
  const auto launch = trial([&](const Place& place, int64_t count) {
    const size_t offset = place.alignment() % 16;
    const size_t bytes = count * bytes_in(place.type);
    return memory.emplace_back(allocate(offset + bytes, stream_)).get() + offset;
  });
  const Event start = make_event(cudaEventDefault);
  const Event end = make_event(cudaEventDefault);
  size_t best = 0;
  float best_time = INFINITY;
  for (size_t way = 0; way < ways; ++way) {
    try {
      // For whatever is done only once.
      launch(way);
    } catch (const RunError&) {
      // The libraries may offer a way that they then refuse.
      if (way + 1 == ways && std::isinf(best_time)) throw;
      continue;
    }
    check(cudaEventRecord(start.get(), stream_));
    for (int round = 0; round < kRounds; ++round) launch(way);
    check(cudaEventRecord(end.get(), stream_));
    check(cudaEventSynchronize(end.get()));
    float time = 0;
    check(cudaEventElapsedTime(&time, start.get(), end.get()));
    if (time < kMargin * best_time) std::tie(best, best_time) = std::pair(way, time);
  }
  return best;
}

}  // namespace weft::cuda
