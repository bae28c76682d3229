#pragma once

#include "common/job/job_file.h"
#include "server/weights_file.h"
#include "worker/data/dataset.h"
#include "worker/graph/graph.h"

namespace weft {

// What `weft train` and `weft plan` are told about a job.
struct JobOptions {
  std::filesystem::path job;
  std::vector<std::string> settings;
  std::optional<std::filesystem::path> data;
  std::optional<std::filesystem::path> init;
  std::optional<int> workers, servers, threads;
};

// What one node needs, worked out from the scripts that it will run.
struct NodeBudget {
  // Weights, gradients that travel, and updater state.
  size_t lasting_bytes;
  // Activations and their gradients.
  size_t temporary_bytes;
  TrafficBytes bytes_per_step;
};

// A job that has been read, checked against its data, planned and rehearsed. Constructing it throws an InputError for
// anything that can be known to be wrong before training.
struct PlannedJob {
  explicit PlannedJob(const JobOptions& options);

  JobFile file;
  DataFolder data;
  Graph graph;
  plan::Plan plan;
  std::optional<WeightsFile> initial_weights;
  // By node number.
  std::vector<NodeBudget> budgets;
};

}  // namespace weft
