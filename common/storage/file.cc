#include "common/storage/file.h"

#include <absl/strings/strip.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <fstream>

#include "common/error.h"
#include "common/text.h"

namespace weft {

namespace {

void advise(std::span<const std::byte> view, size_t offset, size_t bytes, int advice) {
  if (offset >= view.size()) return;
  const size_t into_page = reinterpret_cast<uintptr_t>(&view[offset]) % sysconf(_SC_PAGESIZE);
  madvise(const_cast<std::byte*>(&view[offset]) - into_page, std::min(bytes, view.size() - offset) + into_page, advice);
}

}  // namespace

void Bytes::forget(size_t offset, size_t bytes) const {
  // A page fault maps its neighbours too, and so some that were forgotten before.
  const size_t behind = std::min(offset, size_t{2} << 20);
  advise(view, offset - behind, bytes + behind, MADV_DONTNEED);
}

void Bytes::prefetch(size_t offset, size_t bytes) const { advise(view, offset, bytes, MADV_WILLNEED); }

Bytes map_file(const std::filesystem::path& path) {
  std::error_code error;
  const size_t size = std::filesystem::file_size(path, error);
  if (error) throw InputError("cannot read {}: {}", path.string(), error.message());
  if (size == 0) throw InputError("{} is empty", path.string());
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  void* mapping = descriptor < 0 ? MAP_FAILED : mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor, 0);
  const int cause = errno;
  if (descriptor >= 0) close(descriptor);
  if (mapping == MAP_FAILED) throw InputError("cannot read {}: {}", path.string(), describe_errno(cause));
  return {{static_cast<const std::byte*>(mapping), size},
          std::shared_ptr<void>(mapping, [size](void* address) { munmap(address, size); })};
}

Bytes read_or_map_file(const std::filesystem::path& path) {
  constexpr off_t kLargestRead = 256 << 10;
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  const off_t size = lseek(descriptor, 0, SEEK_END);
  Bytes bytes;
  if (size > 0 && size <= kLargestRead) {
    const std::shared_ptr buffer = std::make_unique_for_overwrite<std::byte[]>(size);
    if (pread(descriptor, buffer.get(), size, 0) == size) bytes = {{buffer.get(), static_cast<size_t>(size)}, buffer};
  }
  if (descriptor >= 0) close(descriptor);
  // That also words every failure.
  return bytes.owner ? bytes : map_file(path);
}

std::string read_small_file(const std::filesystem::path& path, size_t limit) {
  std::ifstream file(path, std::ios::binary);
  std::string bytes;
  std::array<char, 16384> block{};
  while (file && file.read(block.data(), block.size()).gcount() > 0) {
    bytes.append(block.data(), file.gcount());
    if (bytes.size() > limit)
      throw InputError("{} is too long: it may have at most {}", path.string(), format_bytes(limit));
  }
  if (!file.eof()) throw InputError("cannot read {}: {}", path.string(), describe_errno(errno));
  return bytes;
}

std::string_view without_byte_order_mark(std::string_view text) { return absl::StripPrefix(text, "\xEF\xBB\xBF"); }

void replace_file(const std::filesystem::path& path, std::string_view contents) {
  const std::filesystem::path partial = path.string() + ".partial";
  std::filesystem::remove(partial);
  OutputFile file(partial);
  file.append(contents);
  file.commit_as(path);
}

// The time of the last change of status, unlike that of the last write, cannot be set back by a copy.
std::string file_version(const std::filesystem::path& path) {
  struct stat facts{};
  if (stat(path.c_str(), &facts) != 0) return "";
  return fmt::format("{} {} {} {}.{}", facts.st_dev, facts.st_ino, facts.st_size, facts.st_ctim.tv_sec,
                     facts.st_ctim.tv_nsec);
}

void sync_folder(const std::filesystem::path& folder) {
  const int descriptor = open(folder.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return;
  fsync(descriptor);
  close(descriptor);
}

// For writing, since network file systems lock nothing else.
PathLock::PathLock(const std::filesystem::path& path, const std::string& if_taken)
    : descriptor_(open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666)) {
  if (descriptor_ < 0) throw InputError("cannot write {}: {}", path.string(), describe_errno(errno));
  // A file system that has no locks should not stop the work.
  if (flock(descriptor_, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) return;
  close(descriptor_);
  throw InputError("{}", if_taken);
}

PathLock::~PathLock() { close(descriptor_); }

OutputFile::OutputFile(std::filesystem::path path, int flags, unsigned permissions)
    : path_(std::move(path)), descriptor_(open(path_.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC | flags, permissions)) {
  check(descriptor_ >= 0);
}

OutputFile::OutputFile(std::filesystem::path path, unsigned permissions)
    : OutputFile(std::move(path), O_EXCL, permissions) {}

OutputFile OutputFile::reopen(std::filesystem::path path) { return {std::move(path), 0, 0666}; }

OutputFile::~OutputFile() { close(descriptor_); }

void OutputFile::check(bool succeeded) const {
  if (!succeeded) throw RunError("cannot write {}: {}", path_.string(), describe_errno(errno));
}

void OutputFile::reserve(int64_t bytes) {
  errno = posix_fallocate(descriptor_, 0, bytes);
  check(errno == 0);
}

void OutputFile::write_at(int64_t offset, std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t written = pwrite(descriptor_, bytes.data(), bytes.size(), offset);
    check(written >= 0);
    bytes = bytes.subspan(written);
    offset += written;
  }
}

void OutputFile::append(std::string_view text) {
  write_at(appended_, std::as_bytes(std::span(text)));
  appended_ += std::ssize(text);
}

void OutputFile::truncate(int64_t bytes) {
  check(ftruncate(descriptor_, bytes) == 0);
  appended_ = bytes;
}

void OutputFile::sync() const { check(fsync(descriptor_) == 0); }

void OutputFile::commit_as(const std::filesystem::path& destination) {
  sync();
  check(rename(path_.c_str(), destination.c_str()) == 0);
  path_ = destination;
  sync_folder(std::filesystem::absolute(destination).parent_path());
}

}  // namespace weft
