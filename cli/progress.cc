#include "cli/progress.h"

#include <fmt/format.h>
#include <sys/ioctl.h>
#include <unistd.h>

namespace weft {

using std::chrono_literals::operator""ms;

namespace {

// A line that wraps cannot be drawn over.
size_t terminal_columns() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : SIZE_MAX;
}

}  // namespace

std::string describe_duration(double seconds) {
  const auto whole = static_cast<int64_t>(std::min(seconds + 0.5, 1e15));
  if (whole < 3600) return fmt::format("{}:{:02}", whole / 60, whole % 60);
  return fmt::format("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60);
}

Progress::Progress(int64_t steps, double samples_per_step)
    : steps_(steps), samples_per_step_(samples_per_step), on_terminal_(isatty(STDERR_FILENO) != 0) {}

Progress::~Progress() {
  if (line_is_open_) std::fputc('\n', stderr);
}

void Progress::show(const TestResult& test, const stored::Standing& standing) {
  const std::map<std::string, double> figures = figures_of(test);
  if (const auto figure = figures.find(standing.metric()); figure != figures.end())
    latest_test_ = fmt::format("  test {} {:.4f}", figure->first, figure->second);
}

void Progress::show(const StepResult& result) {
  recent_.add(result);
  const auto now = Clock::now();
  const bool last = result.step == steps_;
  if (!last && now - last_shown_ < (on_terminal_ ? 80ms : 5000ms)) return;
  last_shown_ = now;

  constexpr int64_t kBarWidth = 16;
  const std::string bar(result.step * kBarWidth / steps_, '=');
  const double seconds = recent_.mean().seconds;
  const std::string line =
      fmt::format("[{:{}}] {}/{}  loss {:.4f}  {:.0f} samples/s  {} left{}", bar, kBarWidth, result.step, steps_,
                  recent_.mean().loss, samples_per_step_ / seconds,
                  describe_duration(static_cast<double>(steps_ - result.step) * seconds), latest_test_);
  line_is_open_ = on_terminal_ && !last;
  // On a terminal: back to the line's start, and erase what is left of the old one.
  const std::string text =
      (on_terminal_ ? "\r" + line.substr(0, terminal_columns() - 1) + "\x1b[K" : line) + (line_is_open_ ? "" : "\n");
  // Unlike fmt::print, this does not end the training when nobody reads standard error any more.
  std::fputs(text.c_str(), stderr);
}

}  // namespace weft
