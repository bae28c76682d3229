#pragma once

#include <nlohmann/json.hpp>

#include "cli/budgets.h"
#include "tests/support/devices.h"
#include "tests/support/files.h"

namespace weft::test {

// The real program, as a child process that sees none of the developer's environment but the sanitizers' options
// and the way to CUDA.
class Weft {
 public:
  explicit Weft(std::vector<std::string> arguments);
  ~Weft();

  int pid() const { return pid_; }
  // Those of --processes, by name.
  std::map<std::string, int> children() const;
  // The exit status, or 128 plus the signal that killed it.
  int wait();
  std::string output() const { return read_file(logs_ / "out"); }
  std::string errors() const { return read_file(logs_ / "err"); }

 private:
  Scratch logs_;
  int pid_ = 0;
  bool running_ = true;
};

// Whether the condition comes true within half a minute.
bool eventually(const std::function<bool()>& condition);

// An entry of /proc/<pid>/status, or 0 once the process has ended.
int64_t kilobytes_of(int pid, const std::string& entry);

struct Trained {
  NamedValues weights;
  std::vector<nlohmann::json> metrics;
  TrafficBytes bytes_sent{};

  uint64_t sent(Traffic traffic) const { return bytes_sent.at(static_cast<size_t>(traffic)); }
};

Trained read_run(const std::string& folder, const TrafficBytes& bytes_sent = {});

// What a cluster's nodes compute on: devices of one make, or named ones in turn.
struct Devices {
  Devices(std::vector<std::string> in_turn = test_devices()) : names(std::move(in_turn)) {}
  Devices(std::convertible_to<DeviceFactory> auto factory) : make(std::move(factory)) {}

  std::vector<std::string> names;
  DeviceFactory make;
};

// `settings` are as for --set. Unless they say otherwise, the planner makes no choices.
// The first runs inside this process, resuming in `out` if given, and the second through
// the real program.
Trained train_on_threads(const std::string& job, const std::vector<std::string>& settings, const Devices& devices = {},
                         const std::string& out = "");
Trained train_on_processes(const std::string& job, const std::vector<std::string>& settings,
                           std::optional<int> threads = std::nullopt);

std::vector<NodeBudget> budgets_of(const std::string& job, const std::vector<std::string>& settings);

// How far a run's change to the weights is from the reference's, relative to that change: the worst over the
// parameters. The loss can look healthy while training is wrong, so this is what "the same answer" is judged by.
double update_error(const NamedValues& start, const NamedValues& reference, const NamedValues& actual);
constexpr double kSmoothTolerance = 1e-4;
// Rounding flips ReLU units and pooled maxima even between two runs of PyTorch.
constexpr double kKinkedTolerance = 1e-2;

}  // namespace weft::test
