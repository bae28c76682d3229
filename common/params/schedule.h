#pragma once

#include "proto/updater.pb.h"

namespace weft {

// Throws a FieldError for a setting that makes no sense.
void check_schedule(const proto::Schedule& schedule);

// Of the update that follows `step` earlier ones, in a run of `steps`.
double learning_rate_at(const proto::Updater& updater, int64_t step, int64_t steps);

}  // namespace weft
