#pragma once

#include <fmt/chrono.h>

#include <chrono>
#include <cstdio>
#include <functional>
#include <string>

namespace weft {

// Where a long-running part says what it is doing. From any thread.
using Log = std::function<void(const std::string&)>;

inline std::string log_line(const std::string& text) {
  return fmt::format("{:%F %T}Z  {}\n", std::chrono::floor<std::chrono::seconds>(std::chrono::system_clock::now()),
                     text);
}

inline void log_to_standard_error(const std::string& text) { std::fputs(log_line(text).c_str(), stderr); }
inline void log_nothing(const std::string& /*text*/) {}

}  // namespace weft
