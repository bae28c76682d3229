#pragma once

#include <memory>

#include <span>

#include "common/device/device.h"

namespace weft {

// Runs each kernel at once, on an OpenMP team of `threads` led by the calling thread.
std::unique_ptr<Device> make_cpu_device(const DeviceSettings& settings);

// Without instructions for it, bfloat16 gives the same results, but more slowly than fp32.
bool cpu_multiplies_bfloat16();

namespace cpu {

// On the calling thread. The bfloat16 side has two bytes for each number.
void to_bfloat16(std::span<const float> numbers, std::byte* narrow);
void from_bfloat16(const std::byte* narrow, std::span<float> numbers);

}  // namespace cpu

}  // namespace weft
