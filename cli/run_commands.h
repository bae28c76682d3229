#pragma once

#include "cli/saved_run.h"
#include "common/device/device.h"

// The commands that use a trained run. Each says on standard error which weights it took.
namespace weft {

// A new file or folder, of the kind that the run was trained on.
struct NewInput {
  std::string path;
  // For arrays.
  std::string labels;
  // For a table. Empty where not given.
  std::string delimiter, decimal, encoding;
};

struct EvalOptions {
  // Without a path, the job's own test data, whose paths start at `data` or else where they did in training.
  NewInput input;
  std::optional<std::filesystem::path> data;
  bool json = false;
};

struct PredictOptions {
  NewInput input;
  // A .npy or else a CSV file. If empty, CSV on standard output.
  std::filesystem::path out;
  // If empty, what the last loss reads, in the labels' terms.
  std::string layer;
  // A table's columns to copy into the output.
  std::vector<std::string> keep;
};

struct GenerateOptions {
  std::string prompt;
  int64_t tokens = 500;
  double temperature = 0.8;
  // With 0, all.
  int64_t top_k = 0;
  uint64_t seed = 0;
};

// Returns the result as text.
std::string evaluate(const SavedRun& run, const EvalOptions& options, std::unique_ptr<Device> device);
void predict(const SavedRun& run, const PredictOptions& options, std::unique_ptr<Device> device);
// Hands `print` the prompt, and then each token as it is drawn.
void generate(const SavedRun& run, const GenerateOptions& options, std::unique_ptr<Device> device,
              const std::function<void(const std::string&)>& print);

}  // namespace weft
