#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <stdexcept>
#include <string>

#include "common/device/operation.h"

namespace weft {

using Memory = std::shared_ptr<std::byte>;

// An operation made ready to run. It reads its tensors' addresses when launched, so it can be compiled before they
// have any.
struct Kernel {
  std::function<void(std::byte* scratch)> launch;
  // Device memory that it needs while it runs.
  size_t scratch_bytes = 0;
};

// A kernel with its scratch memory, and all that it touches, that too.
struct Launch {
  std::function<void()> run;
  std::vector<Tensor> reads, writes;
};

// By problem: which of a library's ways to solve it is taken.
using Algorithms = std::map<std::string, int>;

// Host memory through which a device passes tensors without the host waiting for its whole queue.
class Dock {
 public:
  virtual ~Dock() = default;

  virtual const Memory& memory() const = 0;
  // Joins the device's queue.
  virtual void upload(const Tensor& to) = 0;
  // Begins the next upload's journey now, beside all that is queued. The memory must be left alone from now on.
  virtual void send_ahead() {}
  // Follows what is queued, but may run beside what is queued later, which must leave the tensor alone until wait().
  virtual void download(const Tensor& from) = 0;
  // For the last of either.
  virtual void wait() = 0;
};

// What several nodes' devices do together. All members start the same ones in the same order.
struct Collective {
  enum class Kind : uint8_t {
    // Each part becomes, at its root, the sum of all members'.
    kReduce,
    // Each part becomes its root's.
    kBroadcast,
    // The host waits for all that have been started. Until then, nothing else may touch their parts.
    kAwait,
  };
  struct Part {
    Tensor tensor;
    // A position among the members.
    int root;
  };

  Kind kind;
  // Node numbers in order, and this node's position among them.
  std::vector<int> members;
  int rank = 0;
  std::vector<Part> parts;
};

struct TeamSettings {
  // As in its collectives.
  std::vector<int> members;
  int rank;
  // Gives every member the first one's bytes.
  std::function<void(std::span<std::byte>)> share;
  // Called again and again during a wait, with the seconds so far. It ends the wait by throwing.
  std::function<void(double seconds)> watch;
};

// A processor with its own memory and one queue of work. Launches, uploads and downloads only join the queue, which
// runs in order: host memory that they name must be left alone until synchronize() returns.
// One thread creates and uses a device.
class Device {
 public:
  virtual ~Device() = default;

  // Zeroed, and aligned for any kernel.
  virtual Memory allocate(size_t bytes) = 0;
  // Host memory that suits uploads and downloads.
  virtual Memory allocate_staging(size_t bytes) = 0;
  // If so, the host may use device addresses, and kernels host addresses, so messages need no staging.
  virtual bool shares_host_memory() const = 0;
  // A card runs a bundle's kernels side by side where it can, and takes the forms of operations that are only for it.
  virtual bool is_card() const { return false; }

  virtual void upload(const Tensor& to, const void* from) = 0;
  virtual void download(void* to, const Tensor& from) = 0;
  virtual void synchronize() = 0;

  // Whether it can run an operation that the optimiser proposes: a fused one, or one with kBFloat16 tensors. Every
  // device runs those that layers write.
  virtual bool accepts(const Operation& fused) const = 0;
  virtual Kernel compile(const Operation& operation) = 0;
  // Something that has the result of these launches in their order, and may be faster.
  virtual std::function<void()> bundle(std::vector<Launch> launches) {
    return [all = std::move(launches)] {
      for (const Launch& launch : all) launch.run();
    };
  }

  // Only for a device with memory of its own.
  virtual std::unique_ptr<Dock> open_dock(size_t /*bytes*/) { throw std::logic_error("this device has no docks"); }

  // Only for a card. A team is joined once, before its first collective. That follows what is queued, and runs beside
  // what is queued later.
  virtual void join(const TeamSettings& /*team*/) { throw std::logic_error("this device joins no team"); }
  virtual void start(const Collective& /*collective*/) { throw std::logic_error("this device joins no team"); }

  // Those that it was given, and those that it has chosen since.
  virtual Algorithms algorithms() const { return {}; }
};

struct DeviceSettings {
  int threads = 1;
  // Round the factors of op::Matmul and of the convolutions to bfloat16.
  bool bfloat16 = false;
  // For other problems, a card times the ways.
  Algorithms algorithms;
};

using DeviceFactory = std::function<std::unique_ptr<Device>(const DeviceSettings&)>;

}  // namespace weft
