#pragma once

#include <cstdint>

namespace weft {

// The cores that this process's affinity and its control groups' quota allow.
int usable_cores();

// The machine's memory, or its control groups' limit if that is lower.
uint64_t usable_memory();

}  // namespace weft
