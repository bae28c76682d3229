#pragma once

#include <chrono>

namespace weft {

using Clock = std::chrono::steady_clock;

inline double in_seconds(std::chrono::duration<double> time) { return time.count(); }
inline double seconds_since(Clock::time_point start) { return in_seconds(Clock::now() - start); }

}  // namespace weft
