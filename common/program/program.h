#pragma once

#include <functional>
#include <map>

#include "common/program/arena.h"
#include "common/program/cache.h"
#include "common/transport/channels.h"

namespace weft {

// What all of a node's programs share.
class Machine {
 public:
  Machine(std::unique_ptr<Device> device, Channels& channels) : device_(std::move(device)), channels_(channels) {}

  Device& device() { return *device_; }
  Arena& arena() { return arena_; }
  Channels& channels() { return channels_; }

  // Once, after every program has been built and before any runs.
  void allocate() { arena_.allocate(*device_); }

  // Waits for the tensor, and gives its bytes. A device with its own memory copies them to a buffer for this edge.
  Payload payload_of(const Tensor& tensor, const Edge& edge);
  // The same as bfloat16, and back.
  Payload narrow_payload_of(const Tensor& tensor, const Edge& edge);
  void widen(const Tensor& tensor, const std::byte* narrow);

 private:
  struct Buffer {
    Memory memory;
    size_t bytes = 0;
  };

  const Memory& at_least(Buffer& buffer, size_t bytes);

  std::unique_ptr<Device> device_;
  Channels& channels_;
  Arena arena_;
  std::map<Edge, Buffer> staging_;
  // A narrow tensor's numbers, between the wire and a device with its own memory.
  Buffer wide_;
};

// A script, optimised, laid out in the arena and compiled for the device. Running it replays a fixed list of calls.
class Program {
 public:
  // What one of its calls belongs to.
  struct Label {
    Mark mark;
    // It is an update of whole weights, and nothing else.
    bool updates;
  };

  Program(Script script, Machine& machine, Cache cache = Cache::kDevice);

  // `step` counts the updates applied so far. Work may still be queued on the device when this returns.
  void run(int64_t step) const {
    for (const auto& action : actions_) action(step);
  }

  // Runs it, waiting for the device after each call, and returns the seconds that each took.
  std::vector<double> time(int64_t step, Device& device) const;
  const std::vector<Label>& labels() const { return labels_; }

 private:
  std::vector<std::function<void(int64_t step)>> actions_;
  std::vector<Label> labels_;
};

// Optimises the script and lays it out in the arena without compiling it. Kernels' scratch memory is left out.
void lay_out(Script script, const Device& device, Arena& arena, Cache cache = Cache::kDevice);

}  // namespace weft
