#pragma once

#include <array>
#include <vector>

#include "common/clock.h"
#include "common/program/script.h"

namespace weft {

namespace wire {
class TimeUse;
}

// In the order of wire::TimeUse's fields.
enum class Use : uint8_t { kComputing, kUpdating, kSending, kWaiting, kLoading };
constexpr size_t kUses = 5;

// What a stretch of a node's time belongs to.
struct Label {
  Use use;
  const char* name;
  Mark mark;
};

// Where one node's time goes: always by use and, while it traces, call by call.
class Timesheet {
 public:
  void begin_trace() { room_ = kMostSpans; }

  void record(const Label& label, int64_t step, const auto& work) {
    const Clock::time_point start = Clock::now();
    work();
    const Clock::duration duration = Clock::now() - start;
    totals_[static_cast<size_t>(label.use)] += duration;
    if (tracing_) spans_.push_back({label, step, start, duration});
  }
  // Before each step, so that a trace has only whole ones.
  void begin_step() { tracing_ = std::ssize(spans_) < room_; }
  bool is_tracing() const { return tracing_; }

  // Moves what has been recorded into the message.
  void hand_in(wire::TimeUse& message);

 private:
  static constexpr int64_t kMostSpans = 20'000;

  struct Span {
    Label label;
    int64_t step;
    Clock::time_point start;
    Clock::duration duration;
  };

  std::array<Clock::duration, kUses> totals_{};
  std::vector<Span> spans_;
  // For the spans that have not been handed in.
  int64_t room_ = 0;
  bool tracing_ = false;
};

}  // namespace weft
