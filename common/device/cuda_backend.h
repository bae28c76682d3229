#pragma once

#include "common/device/device.h"

namespace weft {

struct CardFacts {
  std::string name, uuid;
  uint64_t memory, free_memory;
  // 90 for sm_90.
  int capability;
};

// What the CUDA module offers. Each call throws an InputError that says why, if it cannot use a card.
class CudaBackend {
 public:
  virtual ~CudaBackend() = default;

  // At least one.
  virtual int count() const = 0;
  virtual CardFacts inspect(int index) const = 0;
  virtual std::unique_ptr<Device> open(int index, const DeviceSettings& settings) const = 0;
  // "CUDA 13.0, cuDNN 9.19.0, ...".
  virtual std::string versions() const = 0;
};

// The module's only symbol. It gives null to a program of another version.
extern "C" const CudaBackend* weft_cuda_backend(const char* version);

// Loads the module, once: libweft_cuda.so from beside the program's other libraries, or $WEFT_CUDA_MODULE.
const CudaBackend& load_cuda();

}  // namespace weft
