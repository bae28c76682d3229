#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <string>

namespace weft {

enum class Traffic : uint8_t {
  // Over a Bridge, forward and backward.
  kActivation,
  kActivationGradient,
  // A chunk's gradient share to its owner, and its new value back.
  kWeightGradient,
  kWeight,
  // A chunk between its owner and the coordinator, before and after training.
  kStoredWeight,
  // Among the parts of one layer, and among the owners of weights.
  kStatistics,
  kGradientNorm,
  // Which asynchronous group the first server takes next.
  kTurn,
  // What measures a link.
  kProbe,
  // Among the members of a collective: what lets their devices find each other.
  kTeam,
};
constexpr size_t kTrafficKinds = 10;
using TrafficBytes = std::array<uint64_t, kTrafficKinds>;

// One stream of tensors between this node and `peer`. The sender and the receiver each name the other.
struct Edge {
  Traffic traffic;
  // The bridge or chunk.
  int index;
  int peer;

  auto operator<=>(const Edge&) const = default;
};

// "the gradient of chunk 3".
std::string describe_cargo(const Edge& edge);

}  // namespace weft
