#pragma once

#include "common/program/program.h"
#include "proto/wire.pb.h"
#include "worker/data/dataset.h"

namespace weft {

// Times the job's own layers on the device, in about a second at most. A net that is too large for that, or for the
// probe's memory, is estimated from the rates that a small one reaches. Nothing is sent on the channels.
plan::Pace measure_pace(const wire::Assignment& assignment, const JobData& data, std::unique_ptr<Device> device,
                        Channels& channels);

}  // namespace weft
