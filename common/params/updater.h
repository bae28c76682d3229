#pragma once

#include <cstdint>

#include "common/device/update_rule.h"
#include "proto/plan.pb.h"

namespace weft {

// Throws a FieldError for a setting that makes no sense.
void check_updater(const proto::Updater& updater);

UpdateRule update_rule(const proto::Updater& updater, const plan::Treatment& treatment = {});
UpdateSettings update_settings(const proto::Updater& updater, const plan::Treatment& treatment = {});
int state_slots(const UpdateRule& rule);

// Whether a weight whose gradient is zero stays as it is, with its state.
bool ignores_zero_gradients(const proto::Updater& updater, const plan::Treatment& treatment);

// For the update that follows `step` earlier ones, in a run of `steps`.
UpdateScalars update_scalars(const proto::Updater& updater, int64_t step, int64_t steps);

}  // namespace weft
