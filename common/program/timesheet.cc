#include "common/program/timesheet.h"

#include "proto/wire.pb.h"

namespace weft {

void Timesheet::hand_in(wire::TimeUse& message) {
  const auto seconds = [&](Use use) { return in_seconds(std::exchange(totals_[static_cast<size_t>(use)], {})); };
  message.set_computing(seconds(Use::kComputing));
  message.set_updating(seconds(Use::kUpdating));
  message.set_sending(seconds(Use::kSending));
  message.set_waiting(seconds(Use::kWaiting));
  message.set_loading(seconds(Use::kLoading));
  const auto to_calendar = std::chrono::system_clock::now().time_since_epoch() - Clock::now().time_since_epoch();
  for (const auto& [label, step, start, duration] : spans_) {
    wire::TimeUse::Span& span = *message.add_spans();
    span.set_use(static_cast<int>(label.use));
    span.set_name(label.name);
    span.set_stage(label.mark.stage);
    span.set_backward(label.mark.backward);
    span.set_step(step);
    span.set_start_ns(std::chrono::nanoseconds(start.time_since_epoch() + to_calendar).count());
    span.set_duration_ns(std::chrono::nanoseconds(duration).count());
  }
  room_ -= std::ssize(spans_);
  spans_.clear();
  tracing_ = false;
}

}  // namespace weft
