#include "server/dashboard.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>

#include "server/page.h"
#include "server/prometheus.h"
#include "server/run_folder.h"

namespace weft {
namespace {

using wire::JobRecord;

// The job that the query names; or else the one that is running, or that ran last; or else 0.
std::optional<uint64_t> choose_job(const Overview& overview, std::string_view query) {
  const auto& jobs = overview.status.jobs();
  for (std::string_view part : absl::StrSplit(query, '&')) {
    if (!absl::ConsumePrefix(&part, "job=")) continue;
    uint64_t id = 0;
    const bool exists = absl::SimpleAtoi(part, &id) && std::ranges::contains(jobs, id, &JobRecord::id);
    return exists ? std::optional(id) : std::nullopt;
  }
  if (overview.running != 0 || jobs.empty()) return overview.running;
  return std::ranges::max_element(jobs, {}, &JobRecord::started)->id();
}

Json data_of(const Overview& overview, uint64_t job) {
  Json run = overview.report && job == overview.running ? overview.report->whole() : Json();
  if (run.is_null() && job != 0) run = read_run_from_page(overview.folder_of(job) / RunFolder::kReport);
  return {{"cluster", cluster_json(overview.status)}, {"job", job}, {"run", std::move(run)}};
}

}  // namespace

HttpResponse show_dashboard(const Overview& overview, std::string_view target) {
  const auto [path, query] =
      std::pair<std::string_view, std::string_view>(absl::StrSplit(target, absl::MaxSplits('?', 1)));
  if (path == "/metrics") {
    return {.type = "text/plain; version=0.0.4; charset=utf-8",
            .body = prometheus_text(overview.status, overview.running,
                                    overview.report ? overview.report->summary() : Json())};
  }
  if (path != "/" && path != "/data.json")
    return {.status = 404, .body = "There is only /, /data.json and /metrics.\n"};
  const std::optional<uint64_t> job = choose_job(overview, query);
  if (!job) return {.status = 404, .body = "There is no such job among the latest.\n"};
  if (path == "/") return {.type = "text/html; charset=utf-8", .body = write_page(data_of(overview, *job))};
  return {.type = "application/json", .body = dump(data_of(overview, *job))};
}

}  // namespace weft
