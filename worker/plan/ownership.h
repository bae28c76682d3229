#pragma once

#include "proto/plan.pb.h"

namespace weft {

// Packs a wired plan's pieces into buckets, cuts those into chunks, and gives each chunk an owner: a server if there
// are any, or else one of its users.
void assign_owners(plan::Plan& plan);

}  // namespace weft
