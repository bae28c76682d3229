#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>

namespace weft {

constexpr std::chrono::milliseconds kHeartbeatPeriod{250};
// Outside a job, which has its own timeout.
constexpr double kMemberTimeoutSeconds = 10;

// How long a peer has been silent, counted in our own heartbeats and not by the clock: a cluster that was suspended
// as a whole must not wake to find everyone dead.
class Silence {
 public:
  void reset() { beats_ = 0; }
  void add_beat() { ++beats_; }
  bool exceeds(double seconds) const { return beats_ * kHeartbeatPeriod > std::chrono::duration<double>(seconds); }

 private:
  int64_t beats_ = 0;
};

// Calls `beat` once a period on a thread of its own, until the result is destroyed.
inline std::jthread start_heartbeat(std::function<void()> beat) {
  return std::jthread([beat = std::move(beat)](const std::stop_token& stop) {
    std::mutex mutex;
    std::condition_variable_any sleeper;
    std::unique_lock lock(mutex);
    while (!sleeper.wait_for(lock, stop, kHeartbeatPeriod, [&] { return stop.stop_requested(); })) beat();
  });
}

}  // namespace weft
