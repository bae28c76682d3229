#pragma once

#include <cstdint>
#include <string>

namespace weft {

// The cores that this process's affinity allows; and those that its control groups' quota allows too.
int machine_cores();
int usable_cores();

// The machine's memory; and that, or its control groups' limit if lower.
uint64_t machine_memory();
uint64_t usable_memory();

std::string host_name();
// The same for processes that may run on the same cores of the same machine, even in different containers.
std::string machine_identity();

}  // namespace weft
