#pragma once

#include <filesystem>

#include "server/http_server.h"
#include "server/report.h"

namespace weft {

// What a coordinator has to show at one moment.
struct Overview {
  // The members, and the jobs, oldest first.
  wire::Reply status;
  // Of the job that is running, if one is.
  uint64_t running = 0;
  std::shared_ptr<const Report> report;
  // Any job's run folder.
  std::function<std::filesystem::path(uint64_t id)> folder_of;
};

// Answers a request for the page, its data or /metrics.
HttpResponse show_dashboard(const Overview& overview, std::string_view target);

}  // namespace weft
