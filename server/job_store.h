#pragma once

#include <filesystem>
#include <map>

#include "common/storage/file.h"
#include "proto/service.pb.h"

namespace weft {

// A coordinator's state folder, which holds its queue and its history. It has no lock against threads of its own.
//
//   lock                      held by the one coordinator that uses the folder
//   uploads/<token>           starting weights, until their job is submitted
//   jobs/<id>/record.pbtxt    a JobRecord; the job exists once this does
//   jobs/<id>/job.pb, init.safetensors, log.txt, run/
class JobStore {
 public:
  static constexpr const char* kInitFile = "init.safetensors";

  // Throws an InputError if the folder cannot be written, is in use, or was written by a later release.
  explicit JobStore(const std::filesystem::path& root);

  // By id.
  std::map<uint64_t, wire::JobRecord>& records() { return records_; }
  // Throws an InputError if there is no such job.
  wire::JobRecord& record(uint64_t id);

  void upload(const wire::Request::Upload& piece) const;
  // Queues the job durably, with the weights uploaded under its token, unless that token has been submitted before.
  wire::JobRecord& add(const wire::Request::Submit& submission);
  // Makes a change to a record durable.
  void save(const wire::JobRecord& record) const;
  void log(uint64_t id, const std::string& text) const;

  proto::Job job(uint64_t id) const;
  std::filesystem::path folder(uint64_t id) const { return root_ / "jobs" / std::to_string(id); }
  std::filesystem::path run_folder(uint64_t id) const { return folder(id) / "run"; }
  std::vector<std::string> run_files(uint64_t id) const;
  // Up to a few megabytes, from `offset` on.
  std::string read(const wire::Request::Read& request) const;

 private:
  void load_records();
  void drop_abandoned_uploads() const;
  std::filesystem::path upload_path(uint64_t token) const { return root_ / "uploads" / std::to_string(token); }

  std::filesystem::path root_;
  std::optional<PathLock> lock_;
  uint64_t last_id_ = 0;
  std::map<uint64_t, wire::JobRecord> records_;
};

double seconds_since_1970();

}  // namespace weft
