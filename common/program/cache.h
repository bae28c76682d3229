#pragma once

#include "common/program/script.h"

// Where activations wait between forward and backward. Both passes go by the script's Marks, rely on each element of a
// temporary being written once, and leave every result exactly as it was.
namespace weft {

enum class Cache : uint8_t { kDevice, kHost, kNone };

// Parks each activation in the host's memory after its last use in forward.
void stash_activations(Script& script);

// Cuts the stages into segments, keeps only what crosses a cut, and computes the rest again just before each segment's
// backward pass. The cuts are those that need the least memory.
void recompute_activations(Script& script);

}  // namespace weft
