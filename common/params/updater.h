#pragma once

#include <cstdint>

#include "common/device/update_rule.h"
#include "proto/plan.pb.h"

namespace weft {

// Throws a FieldError for a setting that makes no sense.
void check_updater(const proto::Updater& updater);

UpdateRule update_rule(const proto::Updater& updater, const plan::Treatment& treatment = {},
                       const proto::Cluster& cluster = {});
UpdateSettings update_settings(const proto::Updater& updater, const plan::Treatment& treatment = {},
                               const proto::Cluster& cluster = {});
int state_slots(const UpdateRule& rule);
int state_slots(const plan::Plan& plan, const plan::Treatment& treatment);

// Whether a weight whose gradient is zero stays as it is, with its state.
bool ignores_zero_gradients(const proto::Updater& updater, const plan::Treatment& treatment);

// For a step, from 0, of a run of `steps`; and for weights that have had `updates` before.
UpdateScalars update_scalars(const proto::Updater& updater, int64_t step, int64_t steps, int64_t updates);
// For a reconciliation, whose rate is in its settings.
constexpr UpdateScalars kOuterScalars{1, 1, 1};

}  // namespace weft
