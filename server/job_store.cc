#include "server/job_store.h"

#include <absl/strings/numbers.h>
#include <google/protobuf/text_format.h>

#include <fstream>

#include "common/error.h"
#include "common/log.h"
#include "common/storage/file.h"
#include "common/text.h"
#include "common/transport/port.h"
#include "server/run_folder.h"

namespace weft {
namespace {

namespace fs = std::filesystem;

constexpr uint32_t kRecordFormatVersion = 1;
constexpr const char* kRecordFile = "record.pbtxt";
constexpr const char* kJobFile = "job.pb";
constexpr const char* kLogFile = "log.txt";

wire::JobRecord read_record(const fs::path& path) {
  wire::JobRecord record;
  google::protobuf::TextFormat::Parser parser;
  // So that a later format is reported as such, and not as damage.
  parser.AllowUnknownField(true);
  const bool parsed = parser.ParseFromString(read_small_file(path, kMaxFrameBytes), &record);
  if (record.format_version() > kRecordFormatVersion) {
    throw InputError("{} has format version {}, from a later release; this one reads up to {}", path.string(),
                     record.format_version(), kRecordFormatVersion);
  }
  if (!parsed || record.state() == wire::JobRecord::STATE_UNKNOWN) {
    throw InputError("{} is damaged; move its folder away to go on without that job", path.string());
  }
  return record;
}

}  // namespace

double seconds_since_1970() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

JobStore::JobStore(const fs::path& root) : root_(root) {
  for (const char* name : {"jobs", "uploads"}) {
    std::error_code error;
    // Jobs and models are for those who hold the secret, and not for every user of this host.
    if (fs::create_directories(root / name, error)) fs::permissions(root / name, fs::perms::owner_all);
    if (error) throw InputError("cannot make the state folder {}: {}", root.string(), error.message());
  }
  lock_.emplace(root / "lock", "another coordinator is using " + root.string());
  load_records();
}

void JobStore::load_records() {
  for (const fs::directory_entry& entry : fs::directory_iterator(root_ / "jobs")) {
    uint64_t id = 0;
    if (!absl::SimpleAtoi(entry.path().filename().string(), &id)) continue;
    last_id_ = std::max(last_id_, id);
    if (fs::exists(entry.path() / kRecordFile)) records_[id] = read_record(entry.path() / kRecordFile);
  }
}

wire::JobRecord& JobStore::record(uint64_t id) {
  const auto found = records_.find(id);
  if (found == records_.end()) throw InputError("there is no job {}; `weft status` lists them", id);
  return found->second;
}

void JobStore::drop_abandoned_uploads() const {
  for (const fs::directory_entry& entry : fs::directory_iterator(root_ / "uploads")) {
    uint64_t token = 0;
    const bool old = fs::file_time_type::clock::now() - entry.last_write_time() > std::chrono::hours(1);
    if (old && absl::SimpleAtoi(entry.path().filename().string(), &token)) fs::remove(entry);
  }
}

void JobStore::upload(const wire::Request::Upload& piece) const {
  if (piece.offset() == 0) drop_abandoned_uploads();
  OutputFile::reopen(upload_path(piece.token())).write_at(piece.offset(), std::as_bytes(std::span(piece.data())));
}

wire::JobRecord& JobStore::add(const wire::Request::Submit& submission) {
  for (auto& [id, earlier] : records_) {
    if (earlier.token() == submission.token() && submission.token() != 0) return earlier;
  }
  proto::Job job = submission.job();
  const fs::path uploaded = upload_path(submission.token());
  if (job.has_init() && !fs::exists(uploaded))
    throw InputError("the job has init, but no weights were uploaded with it");

  const uint64_t id = ++last_id_;
  fs::create_directory(folder(id));
  if (job.has_init()) {
    // Whatever path the job gave, only what came with it is ever opened.
    job.mutable_init()->set_file(kInitFile);
    OutputFile::reopen(uploaded).commit_as(folder(id) / kInitFile);
  }
  replace_file(folder(id) / kJobFile, job.SerializeAsString());

  wire::JobRecord record;
  record.set_format_version(kRecordFormatVersion);
  record.set_id(id);
  record.set_token(submission.token());
  record.set_name(job.name());
  record.set_state(wire::JobRecord::QUEUED);
  record.set_submitted(seconds_since_1970());
  if (job.cluster().has_workers()) record.set_workers(job.cluster().workers());
  if (job.cluster().has_servers()) record.set_servers(job.cluster().servers());
  save(record);
  sync_folder(root_ / "jobs");
  log(id, "queued");
  return records_[id] = record;
}

void JobStore::save(const wire::JobRecord& record) const {
  replace_file(folder(record.id()) / kRecordFile, to_text(record));
}

void JobStore::log(uint64_t id, const std::string& text) const {
  std::ofstream(folder(id) / kLogFile, std::ios::app) << log_line(text);
}

proto::Job JobStore::job(uint64_t id) const {
  proto::Job job;
  if (!job.ParseFromString(read_small_file(folder(id) / kJobFile, kMaxFrameBytes))) {
    throw RunError("{} is damaged", (folder(id) / kJobFile).string());
  }
  return job;
}

std::vector<std::string> JobStore::run_files(uint64_t id) const { return RunFolder::files_in(run_folder(id)); }

std::string JobStore::read(const wire::Request::Read& request) const {
  const uint64_t id = request.job();
  if (!request.file().empty() && !std::ranges::contains(run_files(id), request.file())) {
    throw InputError("job {} has no file {:?}", id, request.file());
  }
  const fs::path path = request.file().empty() ? folder(id) / kLogFile : run_folder(id) / request.file();
  std::ifstream file(path, std::ios::binary);
  std::string data(
      std::clamp<int64_t>(static_cast<int64_t>(fs::file_size(path)) - request.offset(), 0, kFilePieceBytes), '\0');
  if (!data.empty() && !file.seekg(request.offset()).read(data.data(), std::ssize(data))) {
    throw RunError("cannot read {}", path.string());
  }
  return data;
}

}  // namespace weft
