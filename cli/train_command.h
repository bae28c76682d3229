#pragma once

#include "cli/planned_job.h"

namespace weft {

struct TrainOptions {
  std::filesystem::path out;
  bool processes = false;
  bool json = false;
};

// Trains the job on this host, showing progress on standard error, and returns the result as text.
std::string train(PlannedJob& job, const TrainOptions& options);

}  // namespace weft
