#pragma once

#include "cli/saved_run.h"

namespace weft {

struct ExportOptions {
  // If empty, model.onnx in the run's folder.
  std::filesystem::path out;
  // The outputs. If there are none, what each loss reads, the last loss first; and then the "prediction".
  std::vector<std::string> layers;
  bool external_data = false;
};

// Saves the run's net as ONNX, and returns what it has done as text.
std::string export_run(const RunOptions& run, const ExportOptions& options);

}  // namespace weft
