#pragma once

#include "common/program/script.h"

namespace weft {

// Rewrites a script with the forms of operations that only a card takes. Its caches hold little of a batch, so nearly
// all of them save a pass over memory. It relies on each element of a temporary being written once.
void use_card_forms(Script& script);

}  // namespace weft
