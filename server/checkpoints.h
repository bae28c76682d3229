#pragma once

#include <filesystem>
#include <future>

#include "common/log.h"
#include "common/storage/safetensors.h"
#include "proto/checkpoint.pb.h"

namespace weft {

// A parameter has *slots*: its value, and then its updater's state.
int slot_count(const plan::Plan& plan, const plan::Treatment& treatment);
// What is no part of the model has a name that begins so, as no parameter's can.
constexpr std::string_view kStatePrefix = "weft/";
std::string stored_name(const plan::Parameter& parameter, int slot);

// A safetensors file of whole parameters, whatever the cluster's shape: their first slots, or all.
class StateWriter {
 public:
  // With a record, it is a checkpoint; and without, a model.
  StateWriter(const std::filesystem::path& path, const plan::Plan& plan, const stored::Checkpoint* record,
              Metadata metadata = {});

  // Passes over a slot that it does not keep.
  void write(int parameter, int slot, int64_t first, std::span<const float> values);
  SafetensorsWriter& file() { return *file_; }

 private:
  // By parameter and slot: its position in the file.
  std::map<std::pair<int, int>, size_t> places_;
  std::optional<SafetensorsWriter> file_;
};

struct Checkpoint {
  std::filesystem::path path;
  stored::Checkpoint record;
};

// Throws an InputError if the file is no checkpoint, or is of a later release. It does not look at the checksum.
stored::Checkpoint read_checkpoint_record(const std::filesystem::path& path);

// A run's folder of <step>-<checksum>.safetensors. A file gets such a name only once it is whole and durable.
class Checkpoints {
 public:
  Checkpoints(std::filesystem::path folder, Log log) : folder_(std::move(folder)), log_(std::move(log)) {}

  // Newest first.
  static std::vector<std::filesystem::path> files_in(const std::filesystem::path& folder);

  // Whether one of them matches the checksum in its name.
  static bool is_whole(const std::filesystem::path& path);

  // Sets damaged ones aside, and says so.
  std::optional<Checkpoint> newest();

  // A checkpoint that cannot be written is reported, and leaves the earlier ones and the training as they are.
  void begin(const proto::Job& job, const plan::Plan& plan, int64_t step, const stored::Standing& standing,
             bool finished);
  void write(int parameter, int slot, int64_t first, std::span<const float> values);
  // Returns at once. `first` runs before the checkpoint gets its name.
  void commit(std::function<void()> first);
  // Waits for the last commit, and drops a checkpoint that was begun since.
  void settle();

  // Of those that are there, or may soon be.
  std::vector<int64_t> steps() const;
  // The newest that this object has found or committed.
  int64_t saved_step() const { return saved_step_; }
  // The processor time that the last commit took.
  double commit_seconds() const { return commit_seconds_; }

 private:
  void attempt(const std::function<void()>& work);
  void drop_old(const std::filesystem::path& newest) const;

  const std::filesystem::path folder_;
  const Log log_;
  std::atomic<int64_t> saved_step_ = 0;
  std::atomic<double> commit_seconds_ = 0;
  // Of the checkpoint under way. They are the committing thread's while it runs.
  int64_t step_ = 0;
  int keep_ = 0;
  std::optional<StateWriter> writer_;
  std::future<void> committing_;
};

}  // namespace weft
