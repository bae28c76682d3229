#pragma once

#include "cli/planning.h"
#include "common/job/job_file.h"
#include "server/weights_file.h"
#include "worker/data/data_folder.h"

namespace weft {

// What `weft train`, `plan` and `submit` are told about a job.
struct JobOptions {
  std::filesystem::path job;
  std::vector<std::string> settings;
  std::optional<std::filesystem::path> data;
  std::optional<std::filesystem::path> init;
  std::optional<std::filesystem::path> plan;
  std::optional<int> workers, servers;
};

// With the overrides applied, and all but its net and its data checked.
JobFile read_job(const JobOptions& options);

// A job whose data is on this host. Constructing it throws an InputError for anything that can be known to be wrong
// before training.
struct PlannedJob {
  explicit PlannedJob(const JobOptions& options);

  // Of the job's own cluster, or of what is left of it. It points into this.
  Mission mission() const;

  JobFile file;
  DataFolder data;
  CheckedNet net;
};

}  // namespace weft
