#include "server/checkpoints.h"

#include <absl/strings/escaping.h>
#include <absl/strings/numbers.h>

#include <ctime>
#include <fstream>
#include <regex>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "common/error.h"
#include "common/params/updater.h"
#include "common/plan_queries.h"
#include "common/text.h"

namespace weft {
namespace {

namespace fs = std::filesystem;

constexpr uint32_t kCheckpointFormatVersion = 1;
// Its value is a stored::Checkpoint, in base 64.
constexpr const char* kRecordKey = "weft_checkpoint";

// The step that a file's name gives, or -1.
int64_t step_of(const fs::path& path) {
  static const std::regex kName(R"((\d{1,18})-[0-9a-f]{16}\.safetensors)");
  const std::string name = path.filename();
  std::smatch parts;
  return std::regex_match(name, parts, kName) ? std::stoll(parts[1]) : -1;
}

// The name that the file's contents call for: `xxhsum -H3` gives the same checksum.
std::string name_for(int64_t step, const fs::path& path) {
  XXH3_state_t hash;
  XXH3_64bits_reset(&hash);
  std::ifstream file(path, std::ios::binary);
  std::vector<char> block(size_t{1} << 18);
  while (file.read(block.data(), std::ssize(block)).gcount() > 0)
    XXH3_64bits_update(&hash, block.data(), file.gcount());
  if (!file.eof()) throw RunError("cannot read {}: {}", path.string(), describe_errno(errno));
  return fmt::format("{}-{:016x}.safetensors", step, XXH3_64bits_digest(&hash));
}

double thread_seconds() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return static_cast<double>(time.tv_sec) + 1e-9 * static_cast<double>(time.tv_nsec);
}

}  // namespace

int slot_count(const plan::Plan& plan, const plan::Treatment& treatment) { return 1 + state_slots(plan, treatment); }

std::string stored_name(const plan::Parameter& parameter, int slot) {
  return slot == 0 && is_in_model(parameter) ? parameter.name()
                                             : fmt::format("{}{}/{}", kStatePrefix, parameter.name(), slot);
}

StateWriter::StateWriter(const fs::path& path, const plan::Plan& plan, const stored::Checkpoint* record,
                         Metadata metadata) {
  std::vector<std::pair<std::string, Shape>> tensors;
  for (int index = 0; index < plan.parameters_size(); ++index) {
    const plan::Parameter& parameter = plan.parameters(index);
    const int slots = record != nullptr ? slot_count(plan, parameter.treatment()) : int{is_in_model(parameter)};
    for (int slot = 0; slot < slots; ++slot) {
      places_[{index, slot}] = tensors.size();
      tensors.emplace_back(stored_name(parameter, slot), to_shape(parameter.shape()));
    }
  }
  if (record != nullptr) metadata[kRecordKey] = absl::Base64Escape(record->SerializeAsString());
  file_.emplace(path, tensors, std::move(metadata));
}

void StateWriter::write(int parameter, int slot, int64_t first, std::span<const float> values) {
  if (const auto place = places_.find({parameter, slot}); place != places_.end())
    file_->write(place->second, first, values);
}

stored::Checkpoint read_checkpoint_record(const fs::path& path) {
  stored::Checkpoint record;
  std::string bytes;
  if (!absl::Base64Unescape(read_safetensors_metadata(path)[kRecordKey], &bytes) || !record.ParseFromString(bytes) ||
      record.format_version() == 0 || record.step() < 0) {
    throw InputError("{} is not a checkpoint", path.string());
  }
  if (record.format_version() > kCheckpointFormatVersion) {
    throw InputError("{} has format version {}, from a later release; this one reads up to {}", path.string(),
                     record.format_version(), kCheckpointFormatVersion);
  }
  return record;
}

std::vector<fs::path> Checkpoints::files_in(const fs::path& folder) {
  std::vector<fs::path> files;
  std::error_code no_folder;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, no_folder)) {
    if (step_of(entry) >= 0) files.push_back(entry);
  }
  std::ranges::sort(files, std::greater(), step_of);
  return files;
}

bool Checkpoints::is_whole(const fs::path& path) { return name_for(step_of(path), path) == path.filename(); }

std::vector<int64_t> Checkpoints::steps() const {
  std::vector<int64_t> steps{step_};
  std::ranges::transform(files_in(folder_), std::back_inserter(steps), step_of);
  return steps;
}

std::optional<Checkpoint> Checkpoints::newest() {
  settle();
  saved_step_ = 0;
  for (const fs::path& path : files_in(folder_)) {
    if (is_whole(path)) {
      Checkpoint found{path, read_checkpoint_record(path)};
      saved_step_ = found.record.step();
      return found;
    }
    fs::rename(path, path.string() + ".damaged");
    log_(fmt::format("{} does not match its checksum; it is set aside as .damaged", path.string()));
  }
  return std::nullopt;
}

void Checkpoints::attempt(const std::function<void()>& work) {
  try {
    work();
  } catch (const std::runtime_error& error) {
    writer_.reset();
    log_(fmt::format("step {} is not saved: {}", step_, error.what()));
  }
}

void Checkpoints::begin(const proto::Job& job, const plan::Plan& plan, int64_t step, const stored::Standing& standing,
                        bool finished) {
  settle();
  step_ = step;
  keep_ = job.checkpoint().keep();
  stored::Checkpoint record;
  record.set_format_version(kCheckpointFormatVersion);
  record.set_step(step);
  *record.mutable_job() = job;
  *record.mutable_data() = plan.data();
  record.set_finished(finished);
  if (standing.has_best()) *record.mutable_standing() = standing;
  attempt([&] {
    if (fs::create_directory(folder_)) sync_folder(folder_.parent_path());
    writer_.emplace(folder_ / "next", plan, &record);
  });
}

void Checkpoints::write(int parameter, int slot, int64_t first, std::span<const float> values) {
  if (writer_) attempt([&] { writer_->write(parameter, slot, first, values); });
}

void Checkpoints::commit(std::function<void()> first) {
  if (!writer_) return;
  committing_ = std::async(std::launch::async, [this, first = std::move(first)] {
    attempt([&] {
      first();
      const fs::path path = folder_ / name_for(step_, writer_->file().partial_path());
      writer_->file().commit_as(path);
      saved_step_ = step_;
      drop_old(path);
    });
    commit_seconds_ = thread_seconds();
  });
}

void Checkpoints::settle() {
  if (committing_.valid()) committing_.get();
  writer_.reset();
}

void Checkpoints::drop_old(const fs::path& newest) const {
  int kept = 1;
  for (const fs::path& path : files_in(folder_)) {
    if (path != newest && (step_of(path) == step_ || ++kept > keep_)) fs::remove(path);
  }
}

}  // namespace weft
