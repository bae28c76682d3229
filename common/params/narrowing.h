#pragma once

#include "common/program/script.h"
#include "proto/plan.pb.h"

namespace weft {

// With `wire: BF16`, marks the transfers of activations, of learned weights and of their gradients as narrow.
// Ids, statistics and tables that go by row always travel exactly.
void narrow_transfers(Script& script, const plan::Plan& plan);

}  // namespace weft
