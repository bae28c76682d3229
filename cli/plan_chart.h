#pragma once

#include "server/status_json.h"

namespace weft {

// A Charter.
Json chart_plan(const proto::Job& job, const plan::Plan& plan);

}  // namespace weft
