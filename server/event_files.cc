#include "server/event_files.h"

#include <crc32c/crc32c.h>
#include <fmt/format.h>

#include <bit>
#include <cstring>
#include <ranges>
#include <regex>

#include "proto/tensorboard.pb.h"
#include "server/job_store.h"

namespace weft {
namespace {

namespace fs = std::filesystem;
using tensorboard::Event;

// The seconds since 1970 follow, since TensorBoard reads files in the order of their names.
constexpr std::string_view kNamePrefix = "events.out.tfevents.";
constexpr std::string_view kTestPrefix = "test/";

// A record is a length in 8 bytes, and then an Event of that length. Each is followed by its checksum.
constexpr size_t kChecksumBytes = sizeof(uint32_t);
constexpr size_t kHeaderBytes = sizeof(uint64_t) + kChecksumBytes;

template <class Number>
std::string bytes_of(Number number) {
  return {reinterpret_cast<const char*>(&number), sizeof(number)};
}

std::string checksum_of(std::string_view bytes) {
  return bytes_of<uint32_t>(std::rotr(crc32c::Crc32c(bytes.data(), bytes.size()), 15) + 0xa282ead8U);
}

void add_record(std::string& records, const Event& event) {
  const std::string body = event.SerializeAsString();
  for (const std::string& part : {bytes_of<uint64_t>(body.size()), body})
    records.append(part).append(checksum_of(part));
}

// Takes the first record off, if it is whole.
bool take_record(std::string_view& records, Event& event) {
  uint64_t length = 0;
  if (records.size() < kHeaderBytes + kChecksumBytes) return false;
  std::memcpy(&length, records.data(), sizeof(length));
  if (length > records.size() - kHeaderBytes - kChecksumBytes) return false;
  const std::string_view body = records.substr(kHeaderBytes, length);
  if (records.substr(kHeaderBytes + length, kChecksumBytes) != checksum_of(body)) return false;
  records.remove_prefix(kHeaderBytes + length + kChecksumBytes);
  return event.ParseFromString(body);
}

// Returns whether any measurement is left.
bool cut_back(const fs::path& path, const StillCounts& still_counts) {
  if (fs::is_empty(path)) return false;
  const Bytes file = map_file(path);
  size_t kept = 0;
  bool any = false;
  Event event;
  for (std::string_view rest = file.text(); take_record(rest, event); kept = file.view.size() - rest.size()) {
    if (event.summary().value().empty()) continue;
    if (!still_counts(event.summary().value(0).tag().starts_with(kTestPrefix), event.step())) break;
    any = true;
  }
  fs::resize_file(path, kept);
  return any;
}

fs::path make_way(const fs::path& folder, const StillCounts& still_counts) {
  const std::vector<std::string> names = EventFiles::files_in(folder);
  for (const std::string& name : names | std::views::reverse) {
    if (cut_back(folder / name, still_counts)) break;
  }
  const int64_t last = names.empty() ? 0 : std::stoll(names.back().substr(kNamePrefix.size()));
  return folder / fmt::format("{}{:010}.weft", kNamePrefix, std::max<int64_t>(std::time(nullptr), last + 1));
}

Event event_now() {
  Event event;
  event.set_wall_time(seconds_since_1970());
  return event;
}

Event::Summary::Value& add_value(Event& event, const std::string& tag) {
  Event::Summary::Value& value = *event.mutable_summary()->add_value();
  value.set_tag(tag);
  return value;
}

}  // namespace

bool EventFiles::is_own(const fs::path& name) {
  static const std::regex kName(R"(events\.out\.tfevents\.\d{10}\.weft)");
  return std::regex_match(name.string(), kName);
}

std::vector<std::string> EventFiles::files_in(const fs::path& folder) {
  std::vector<std::string> names;
  std::error_code no_folder;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, no_folder)) {
    if (is_own(entry.path().filename())) names.push_back(entry.path().filename());
  }
  std::ranges::sort(names);
  return names;
}

EventFiles::EventFiles(const fs::path& folder, int64_t step, const StillCounts& still_counts)
    : file_(make_way(folder, still_counts)) {
  std::string records;
  Event event = event_now();
  event.set_file_version("brain.Event:2");
  add_record(records, event);
  event.set_step(step + 1);
  event.mutable_session_log()->set_status(Event::SessionLog::START);
  add_record(records, event);
  file_.append(records);
}

void EventFiles::append(const std::vector<StepResult>& steps) {
  Event event = event_now();
  Event::Summary::Value& loss = add_value(event, "train/loss");
  Event::Summary::Value& rate = add_value(event, "train/learning_rate");
  Event::Summary::Value& time = add_value(event, "train/step_ms");
  std::string records;
  for (const StepResult& step : steps) {
    event.set_step(step.step);
    loss.set_simple_value(static_cast<float>(step.loss));
    rate.set_simple_value(static_cast<float>(step.learning_rate));
    time.set_simple_value(static_cast<float>(step.seconds * 1000));
    add_record(records, event);
  }
  file_.append(records);
}

void EventFiles::append(const TestResult& test) {
  Event event = event_now();
  event.set_step(test.step());
  for (const auto& [name, value] : figures_of(test))
    add_value(event, std::string(kTestPrefix) + name).set_simple_value(static_cast<float>(value));
  std::string record;
  add_record(record, event);
  file_.append(record);
}

}  // namespace weft
