#pragma once

#include <nlohmann/json.hpp>

#include "common/transport/edge.h"
#include "server/scoreboard.h"

namespace weft {

inline nlohmann::ordered_json traffic_json(const TrafficBytes& bytes) {
  const auto of = [&](Traffic traffic) { return bytes.at(static_cast<size_t>(traffic)); };
  return {{"activations", of(Traffic::kActivation)},
          {"activation_gradients", of(Traffic::kActivationGradient)},
          {"weight_gradients", of(Traffic::kWeightGradient)},
          {"weights", of(Traffic::kWeight)},
          {"statistics", of(Traffic::kStatistics) + of(Traffic::kGradientNorm)}};
}

inline nlohmann::ordered_json test_json(const wire::TestResult& test) {
  return nlohmann::ordered_json::parse("{" + json_members(test) + "}");
}

inline nlohmann::ordered_json best_json(const stored::Standing& standing) {
  return {{"step", standing.best_step()}, {"metric", standing.metric()}, {"value", standing.best()}};
}

// A name or a path need not be valid UTF-8, but JSON must.
inline std::string dump(const nlohmann::ordered_json& json) {
  return json.dump(-1, ' ', false, nlohmann::ordered_json::error_handler_t::replace);
}

}  // namespace weft
