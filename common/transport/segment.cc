#include "common/transport/segment.h"

#include <absl/cleanup/cleanup.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstring>

#include "common/transport/secret.h"

namespace weft {
namespace {

namespace fs = std::filesystem;

constexpr const char* kExtension = ".weft-segment";

fs::path file_of(const fs::path& folder, uint64_t token) { return folder / fmt::format("{}{}", token, kExtension); }

// Root could read another user's segment, but that user could not read root's in return.
bool is_usable(uid_t owner, size_t bytes) { return owner == geteuid() && bytes >= Segment::kHeaderBytes; }

std::shared_ptr<Segment> attach(int id, uint64_t token, int flags) {
  shmid_ds facts{};
  if (shmctl(id, IPC_STAT, &facts) != 0 || !is_usable(facts.shm_perm.uid, facts.shm_segsz)) return nullptr;
  void* address = shmat(id, nullptr, flags);
  if (address == MAP_FAILED) return nullptr;
  return {new Segment{id, token, {static_cast<std::byte*>(address), facts.shm_segsz}}, [](Segment* segment) {
            shmdt(segment->memory.data());
            delete segment;
          }};
}

// The mapping keeps the open file, and so its lock, alive. The file `to_remove` goes with it.
std::shared_ptr<Segment> map(int descriptor, uint64_t token, int access, const fs::path& to_remove) {
  struct stat facts{};
  if (fstat(descriptor, &facts) != 0 || !is_usable(facts.st_uid, facts.st_size)) return nullptr;
  void* address = mmap(nullptr, facts.st_size, access, MAP_SHARED, descriptor, 0);
  if (address == MAP_FAILED) return nullptr;
  return {new Segment{0, token, {static_cast<std::byte*>(address), static_cast<size_t>(facts.st_size)}},
          [to_remove](Segment* segment) {
            if (!to_remove.empty()) unlink(to_remove.c_str());
            munmap(segment->memory.data(), segment->memory.size());
            delete segment;
          }};
}

std::shared_ptr<Segment> create_system_segment(size_t bytes, uint64_t token) {
  const int id = shmget(IPC_PRIVATE, bytes, IPC_CREAT | 0600);
  if (id < 0) return nullptr;
  // Linux still lets others attach, until the last user has gone.
  const absl::Cleanup mark_for_removal = [id] { shmctl(id, IPC_RMID, nullptr); };
  return attach(id, token, 0);
}

std::shared_ptr<Segment> create_file(const fs::path& folder, size_t bytes, uint64_t token) {
  const int descriptor = ::open(folder.c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
  if (descriptor < 0) return nullptr;
  const absl::Cleanup close_file = [descriptor] { close(descriptor); };
  const fs::path path = file_of(folder, token);
  // It is locked before it has a name, so no sweep takes it for abandoned; and filled, so a full tmpfs is no SIGBUS.
  if (flock(descriptor, LOCK_SH) != 0 || posix_fallocate(descriptor, 0, static_cast<off_t>(bytes)) != 0 ||
      linkat(AT_FDCWD, fmt::format("/proc/self/fd/{}", descriptor).c_str(), AT_FDCWD, path.c_str(),
             AT_SYMLINK_FOLLOW) != 0) {
    return nullptr;
  }
  return map(descriptor, token, PROT_READ | PROT_WRITE, path);
}

std::shared_ptr<Segment> open_file(const fs::path& folder, uint64_t token) {
  const int descriptor = ::open(file_of(folder, token).c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return nullptr;
  const absl::Cleanup close_file = [descriptor] { close(descriptor); };
  return map(descriptor, token, PROT_READ, {});
}

}  // namespace

std::shared_ptr<Segment> Segment::create(const fs::path& folder, size_t bytes) {
  const uint64_t token = random_token();
  std::shared_ptr<Segment> segment =
      folder.empty() ? create_system_segment(bytes, token) : create_file(folder, bytes, token);
  if (segment) std::memcpy(segment->memory.data(), &token, sizeof(token));
  return segment;
}

std::shared_ptr<Segment> Segment::open(const fs::path& folder, int id, uint64_t token) {
  std::shared_ptr<Segment> segment = folder.empty() ? attach(id, token, SHM_RDONLY) : open_file(folder, token);
  return segment && std::memcmp(segment->memory.data(), &token, sizeof(token)) == 0 ? segment : nullptr;
}

void Segment::sweep(const fs::path& folder) {
  std::error_code no_folder;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, no_folder)) {
    const int descriptor =
        entry.path().extension() == kExtension ? ::open(entry.path().c_str(), O_RDONLY | O_CLOEXEC) : -1;
    if (descriptor < 0) continue;
    if (flock(descriptor, LOCK_EX | LOCK_NB) == 0) unlink(entry.path().c_str());
    close(descriptor);
  }
}

}  // namespace weft
