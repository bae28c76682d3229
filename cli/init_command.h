#pragma once

#include <filesystem>
#include <string>

#include "worker/data/csv/csv_file.h"

namespace weft {

struct InitOptions {
  // A table, a folder of images or a text.
  std::filesystem::path data;
  // Where the job goes. If empty, it is returned.
  std::filesystem::path out;
  // For a table.
  std::string label;
  csv::Dialect dialect;
};

// Writes a job that suits the data, and says on standard error what it chose. Returns what is for standard output.
std::string init_job(const InitOptions& options);

}  // namespace weft
