#pragma once

#include <string>

#include "proto/service.pb.h"

// What `weft status` prints.
namespace weft {

std::string describe_cluster(const wire::Reply& status);
std::string describe_job(const wire::JobRecord& record);

}  // namespace weft
