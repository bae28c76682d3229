#pragma once

#include <memory>

#include "common/device/device.h"

namespace weft {

// Runs each kernel at once, on an OpenMP team of `threads` led by the calling thread.
std::unique_ptr<Device> make_cpu_device(int threads);

}  // namespace weft
