#pragma once

#include "server/status_json.h"

namespace weft {

// The cluster and its running job in Prometheus's text format. `run` is the summary of that job's Report, or null.
std::string prometheus_text(const wire::Reply& status, uint64_t job, const Json& run);

}  // namespace weft
