#pragma once

#include <functional>

#include "common/program/cache.h"
#include "common/program/courier.h"
#include "common/program/timesheet.h"

namespace weft {

namespace wire {
class Start;
}

// What all of a node's programs share.
class Machine {
 public:
  Machine(std::unique_ptr<Device> device, Channels& channels) : device_(std::move(device)), channels_(channels) {}

  Device& device() { return *device_; }
  Arena& arena() { return arena_; }
  Channels& channels() { return channels_; }
  Courier& courier() { return courier_; }
  Timesheet& timesheet() { return timesheet_; }

  // Once, after every program has been built and before any runs.
  void allocate() { arena_.allocate(*device_); }
  // Once every node has been allocated.
  void start(const wire::Start& start);
  // Tells the node with this number where the time has gone since the last call.
  void report_time(int coordinator);

 private:
  std::unique_ptr<Device> device_;
  Channels& channels_;
  Arena arena_;
  Courier courier_{*device_, channels_, arena_};
  Timesheet timesheet_;
};

// A script, optimised, laid out in the arena and compiled for the device. Running it replays a fixed list of calls.
class Program {
 public:
  Program(Script script, Machine& machine, Cache cache = Cache::kDevice);

  // `step` counts the updates applied so far. Work may still be queued on the device when this returns.
  void run(int64_t step) const;

  // Runs it, waiting for the device after each call, and returns the seconds that each took.
  std::vector<double> time(int64_t step) const;
  const Label& label(size_t call) const { return calls_[call].label; }
  size_t size() const { return calls_.size(); }

 private:
  struct Call {
    Label label;
    Action action;
    std::optional<Launch> launch;
  };

  void bundle_calls();

  Machine* machine_;
  std::vector<Call> calls_;
  // The same, with each run of kernels as one.
  std::vector<Call> bundles_;
};

// Optimises the script and lays it out in the arena without compiling it. Kernels' scratch memory is left out.
void lay_out(Script script, const Device& device, Arena& arena, Cache cache = Cache::kDevice);

}  // namespace weft
