#pragma once

#include "cli/page_options.h"
#include "cli/planned_job.h"
#include "common/transport/port.h"

namespace weft {

struct TrainOptions {
  std::filesystem::path out;
  bool processes = false;
  bool resume = false;
  // If set, the other nodes join from elsewhere.
  std::optional<TcpSettings> listen;
  std::optional<int> threads;
  std::string device = "cpu";
  bool trace = false;
  PageOptions page{"off"};
  bool json = false;
};

// Trains the job, showing progress on standard error, and returns the result as text.
std::string train(PlannedJob& job, const TrainOptions& options);

}  // namespace weft
