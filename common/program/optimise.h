#pragma once

#include "common/device/device.h"
#include "common/program/cache.h"

namespace weft {

// Makes a script cheaper without changing what it computes or transfers: fuses operations where the device accepts
// it, drops copies whose source can be produced in place, and lets element-wise operations overwrite a dead input.
// It relies on each element of a temporary being written once.
void optimise(Script& script, const Device& device, Cache cache = Cache::kDevice);

}  // namespace weft
