#pragma once

#include <filesystem>

#include "server/history.h"

// The lines of metrics.jsonl.
namespace weft {

std::string metrics_lines(const std::vector<StepResult>& steps);
std::string metrics_line(const TestResult& test);

struct MetricsLine {
  bool is_test;
  int64_t step;
  const std::string& text;
  // In the file.
  int64_t end;

  // Passes over a line that is damaged.
  void add_to(History& history, int64_t best_step) const;
};

// Of the whole lines.
void for_each_line(const std::filesystem::path& path, const std::function<void(const MetricsLine&)>& visit);

}  // namespace weft
