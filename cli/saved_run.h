#pragma once

#include <map>

#include "common/job/job_file.h"
#include "common/storage/array.h"
#include "worker/graph/graph.h"

namespace weft {

// What `weft eval`, `predict`, `generate` and `export` are told about a run.
struct RunOptions {
  std::filesystem::path folder;
  // "best", "final" or a checkpoint's step. If empty, the first of best, final and the newest checkpoint that is there.
  std::string weights;
};

// A run's folder, finished or not, which it only reads. Constructing it throws an InputError if that holds no run, or
// not the weights asked for.
struct SavedRun {
  explicit SavedRun(const RunOptions& options);

  // Says on standard error which weights these are.
  void announce() const;

  const JobFile file;
  // As the run was planned on.
  const plan::DataShape data;
  const Graph graph;
  const std::filesystem::path weights_path;
  // By name, for each of the graph's parameters that is in the model.
  const std::map<std::string, Array> weights;
};

// What the last loss reads.
int final_layer(const Graph& graph);
// The layer that `--layer` names. A sequential's name stands for its last layer.
int find_layer(const Graph& graph, const std::string& name);

// A predicted number, in the label's own units, is the net's output * unit + mean.
struct LabelScale {
  double mean = 0, unit = 1;
};
LabelScale label_scale(const SavedRun& run);

}  // namespace weft
