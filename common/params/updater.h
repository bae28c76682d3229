#pragma once

#include <cstdint>

#include "common/device/update_rule.h"
#include "proto/updater.pb.h"

namespace weft {

// Throws a FieldError for a setting that makes no sense.
void check_updater(const proto::Updater& updater);

UpdateRule update_rule(const proto::Updater& updater);
int state_slots(const UpdateRule& rule);

// For the update that follows `step` earlier ones.
UpdateScalars update_scalars(const proto::Updater& updater, int64_t step);

}  // namespace weft
