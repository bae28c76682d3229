#pragma once

#include "common/device/device.h"
#include "common/node/node.h"
#include "worker/data/data_folder.h"

namespace weft {

// Makes a Node a worker. The folder must outlive it.
Duties worker_duties(DataFolder& folder, const DeviceFactory& make_device);

}  // namespace weft
