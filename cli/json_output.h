#pragma once

#include <nlohmann/json.hpp>

#include "common/transport/edge.h"
#include "server/scoreboard.h"
#include "server/status_json.h"

namespace weft {

inline nlohmann::ordered_json traffic_json(const TrafficBytes& bytes) {
  const auto of = [&](Traffic traffic) { return bytes.at(static_cast<size_t>(traffic)); };
  return {{"activations", of(Traffic::kActivation)},
          {"activation_gradients", of(Traffic::kActivationGradient)},
          {"weight_gradients", of(Traffic::kWeightGradient)},
          {"weights", of(Traffic::kWeight)},
          {"statistics", of(Traffic::kStatistics) + of(Traffic::kGradientNorm)}};
}

}  // namespace weft
