#pragma once

#include <nlohmann/json.hpp>

namespace weft {

constexpr int kPreprocessingVersion = 1;

// The text of preprocess.json.
inline std::string preprocessing_text(const char* source, const nlohmann::ordered_json& learned) {
  nlohmann::ordered_json json{{"format_version", kPreprocessingVersion}, {"source", source}};
  json.update(learned);
  return json.dump(1, ' ', false, nlohmann::ordered_json::error_handler_t::replace) + "\n";
}

}  // namespace weft
