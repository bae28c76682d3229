#pragma once

#include "cli/planned_job.h"
#include "common/transport/client.h"

// The commands that talk to a lasting cluster's coordinator. They print their own results, as these come.
namespace weft {

// With `wait`, follows the job and throws if it fails or is cancelled.
void submit(Client& client, const JobOptions& options, bool wait, bool json);
// Of one job, or with 0 of the cluster.
void print_status(Client& client, uint64_t id, bool json);
void print_log(Client& client, uint64_t id, bool follow);
// Returns once the job has stopped.
void cancel(Client& client, uint64_t id);
void fetch(Client& client, uint64_t id, const std::filesystem::path& out);
// Throws unless the coordinator answers and, with `as_node`, counts a node of this host among its members.
void check_health(Client& client, bool as_node);

// To standard output. Throws a RunError if that fails.
void print_result(const std::string& text);

}  // namespace weft
