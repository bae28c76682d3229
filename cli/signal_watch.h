#pragma once

#include <functional>
#include <memory>
#include <vector>

namespace weft {

// Calls `on_signal` on a thread of its own each time one of the signals arrives, until the result is destroyed.
std::shared_ptr<void> watch_signals(const std::vector<int>& signals, std::function<void(int)> on_signal);

}  // namespace weft
