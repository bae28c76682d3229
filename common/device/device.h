#pragma once

#include <cstddef>
#include <functional>
#include <memory>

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

  virtual void upload(const Tensor& to, const void* from) = 0;
  virtual void download(void* to, const Tensor& from) = 0;
  virtual void synchronize() = 0;

  // Whether it can run an operation that fusion proposes. Every device runs those that layers write.
  virtual bool accepts(const Operation& fused) const = 0;
  virtual Kernel compile(const Operation& operation) = 0;
};

struct DeviceSettings {
  int threads = 1;
  // Round the factors of op::Matmul and of the convolutions to bfloat16.
  bool bfloat16 = false;
};

using DeviceFactory = std::function<std::unique_ptr<Device>(DeviceSettings)>;

}  // namespace weft
