#pragma once

#include "common/program/script.h"

namespace weft {

// Whether this many rows of a product, of this many multiplications each, are worth another pass over its weights.
constexpr bool pays_to_split(int64_t rows, double products_per_row) {
  return rows >= 32 && static_cast<double>(rows) * products_per_row >= 5e7;
}

// Cuts large matrix products by row, so that a Bridge's tensor travels while the node works on the rows that stay:
// those that are sent are computed first, and those that are received last.
// Sends also go ahead of whatever they do not need.
void overlap_transfers(Script& script);

}  // namespace weft
