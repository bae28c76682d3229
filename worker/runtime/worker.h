#pragma once

#include "common/device/device.h"
#include "common/node/node.h"
#include "worker/data/dataset.h"

namespace weft {

// Makes a Node a worker. The folder must outlive it.
RoleFactory worker_role(DataFolder& folder, DeviceFactory make_device);

}  // namespace weft
