#pragma once

#include <cstdint>
#include <functional>

namespace weft {

// Calls work(0) to work(count - 1) on as many threads as there are usable cores, the caller's among them. Of the calls
// that throw, the lowest one's exception is rethrown, so that the same mistake is always reported.
void spread_over_cores(int64_t count, const std::function<void(int64_t)>& work);

}  // namespace weft
