#pragma once

#include <cstdio>

#include "cli/saved_run.h"
#include "worker/data/dataset.h"

namespace weft {

// Writes a layer's outputs as CSV or npy, a batch at a time. Unless it is finished, it leaves no file.
class Predictions {
 public:
  // With `as_labels`, scores become probabilities and classes, and numbers get the label's units. A path that ends in
  // .npy chooses that format, and an empty one standard output.
  Predictions(const SavedRun& run, int layer, bool as_labels, const Dataset& data, std::filesystem::path path);
  ~Predictions();
  Predictions(const Predictions&) = delete;
  Predictions& operator=(const Predictions&) = delete;

  // `first` is an index among the data's members.
  void add(int64_t first, std::span<const float> outputs);
  void finish();

 private:
  void learn_labels(const SavedRun& run);
  std::string csv_header() const;
  void interpret(std::span<const float> outputs);
  void append_row(int64_t sample);
  void write();

  const Dataset& data_;
  const std::filesystem::path path_;
  const bool is_npy_;
  // Of one sample's numbers.
  Shape shape_;
  // What the values' columns are called.
  std::string title_;
  std::optional<LossSpec::Kind> kind_;
  // Empty unless a class is chosen.
  std::vector<std::string> classes_;
  // Scores for each target. The net may have more than the data has classes.
  int64_t scores_ = 1;
  LabelScale scale_;

  std::vector<double> values_;
  std::string text_;
  std::FILE* file_ = stdout;
  bool finished_ = false;
};

}  // namespace weft
