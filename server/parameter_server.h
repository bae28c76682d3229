#pragma once

#include "common/node/node.h"
#include "common/params/shard.h"

namespace weft {

// Makes a Node a parameter server.
Duties server_duties(DeviceFactory make_device);

// A server's step: each chunk's update, in the order in which backward finishes their gradients. With a `turn`, from
// that asynchronous group's gradients alone.
Script server_script(const plan::Plan& plan, const Shard& shard, std::optional<int> turn = std::nullopt);

}  // namespace weft
