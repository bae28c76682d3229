#include "worker/data/spread.h"

#include <algorithm>
#include <atomic>
#include <mutex>
#include <thread>
#include <vector>

#include "common/host.h"

namespace weft {

void spread_over_cores(int64_t count, const std::function<void(int64_t)>& work) {
  static const int kCores = usable_cores();
  std::atomic<int64_t> next = 0;
  std::mutex mutex;
  int64_t failed = count;
  std::exception_ptr failure;
  const auto take_turns = [&] {
    for (int64_t index = next++; index < count; index = next++) {
      try {
        work(index);
      } catch (...) {
        next = count;
        const std::scoped_lock lock(mutex);
        if (index < failed) failure = std::current_exception();
        failed = std::min(failed, index);
      }
    }
  };
  std::vector<std::jthread> helpers;
  for (int64_t started = 1; started < std::min<int64_t>(kCores, count); ++started) helpers.emplace_back(take_turns);
  take_turns();
  helpers.clear();
  if (failure) std::rethrow_exception(failure);
}

}  // namespace weft
