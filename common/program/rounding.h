#pragma once

#include "common/program/script.h"

namespace weft {

// Where the device takes kBFloat16 factors, rounds each once for all the products that read it. No result changes.
void share_roundings(Script& script, const Device& device);

}  // namespace weft
