#pragma once

#include "common/node/node.h"

namespace weft {

// A node's part in an assignment that has a probe: it measures its links and, if it is a worker, the job's layers.
std::unique_ptr<Role> make_surveyor(const wire::Assignment& assignment, Channels& channels, const Duties& duties);

}  // namespace weft
