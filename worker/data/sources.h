#pragma once

#include "worker/data/dataset.h"

namespace weft {

// Data for predictions has no labels.
enum class Purpose : uint8_t { kTrain, kTest, kPredict };

// What the net's losses take the field "label" for.
enum class LabelUse : uint8_t { kNone, kNumbers, kBinary, kClasses };
LabelUse label_use(const proto::Net& net);

struct SourceRequest {
  const proto::Job& job;
  const proto::Source& source;
  Purpose purpose;
  const FindFile& find;
  // It gets the source's files. The training source adds what it learns, and the others go by that.
  plan::DataShape& shape;
  uint64_t memory = usable_memory();
  // Of a table: the columns that are to be its samples' keys.
  std::vector<std::string> kept_columns;

  bool holds_out() const { return purpose == Purpose::kTrain && job.data().has_holdout(); }
  void note_file(const std::string& name, uint64_t digest) const;
  // Gives the data `count` samples, less any that the job holds out.
  void divide(int64_t count, Dataset& data) const;
  // Throws a FieldError if a holdout has left either part empty.
  void check_division(const Dataset& data) const;
};

// Throws a FieldError for whatever is wrong in the source or in its files.
Dataset read_source(const SourceRequest& request);

// Each kind of source.
Dataset read_arrays(const SourceRequest& request);
Dataset read_text(const SourceRequest& request);
Dataset draw_random(const SourceRequest& request);
Dataset read_table(const SourceRequest& request);
Dataset read_images(const SourceRequest& request);

// A field whose numbers lie in a range, and perhaps are the ids below its end.
plan::DataShape::Field summary_of_numbers(const std::string& name, const Shape& shape, const std::string& file,
                                          double lowest, double highest);
plan::DataShape::Field summary_of_ids(const std::string& name, const Shape& shape, const std::string& file,
                                      int64_t vocabulary);

}  // namespace weft
