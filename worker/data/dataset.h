#pragma once

#include <filesystem>
#include <optional>

#include "common/host.h"
#include "proto/job.pb.h"
#include "proto/plan.pb.h"
#include "worker/data/samples.h"

namespace weft {

// Gives samples' parts of one field, which hold nothing that is not finite. From any thread.
class FieldReader {
 public:
  struct Manner {
    float scale = 1;
    // What decides the augmentation, if there is to be any.
    const RandomStream* luck = nullptr;
  };

  virtual ~FieldReader() = default;
  virtual void read(int64_t sample, const Manner& manner, std::span<float> out) const = 0;
  // Only for a field of whole numbers.
  virtual void read_ids(int64_t sample, std::span<int32_t> out) const = 0;
  // Says that the sample will be read soon, so that a batch's reads from the disk overlap.
  virtual void prefetch(int64_t /*sample*/) const {}
  // Whether reading is worth several threads.
  virtual bool is_slow() const { return false; }
};

// One of the arrays that every sample has a part of.
struct Field {
  plan::DataShape::Field summary;
  std::shared_ptr<const FieldReader> reader;
};

struct Dataset {
  // The inputs, and then any labels.
  std::vector<Field> fields;
  // If set, the field "mask" is numbered after the last.
  std::optional<double> padding;
  // Which of the readers' samples belong to it, and which were set aside.
  Samples members, held_out;
  // Each sample goes on where the one before ends.
  bool is_text = false;
  bool augments = false;
  // What tells users which sample a prediction is for.
  std::vector<std::string> key_names;
  std::function<std::vector<std::string>(int64_t sample)> keys_of;
  // What they should know of a file that was not trained on.
  std::vector<std::string> notes;
  // Whether the files that it found by itself, in a folder, are still as they were.
  std::function<bool()> is_current = [] { return true; };

  int64_t samples() const { return members.size(); }
  int64_t sample_size(int field) const;
  // A sample's part of a field: scaled numbers, or ids.
  void read(int field, int64_t sample, std::span<float> out, const RandomStream* luck = nullptr) const;
  void read(int field, int64_t sample, std::span<int32_t> out) const { fields[field].reader->read_ids(sample, out); }
};

struct JobData {
  Dataset train;
  std::optional<Dataset> test;
  plan::DataShape shape;
};

// Turns a name from a job into the path to open, or throws an InputError.
using FindFile = std::function<std::filesystem::path(const std::string& name)>;

// Throws a FieldError for whatever is wrong in a source or in its files. Data that is large beside `memory` streams.
JobData read_job_data(const proto::Job& job, const FindFile& find, uint64_t memory = usable_memory());

// Makes the shape's summaries cover the numbers of further data. Throws an InputError unless its samples are alike.
void widen(plan::DataShape& shape, const Dataset& data);

}  // namespace weft
