#pragma once

#include <filesystem>
#include <memory>
#include <span>
#include <string_view>

namespace weft {

// Read-only bytes, and whatever keeps them valid.
struct Bytes {
  std::span<const std::byte> view;
  std::shared_ptr<const void> owner;

  std::string_view text() const { return {reinterpret_cast<const char*>(view.data()), view.size()}; }
  // Only for a mapped file: takes a stretch that has been read out of the process's resident memory.
  void forget(size_t offset, size_t bytes) const;
  // Starts to read a stretch from the disk, and no more than that, without waiting.
  void prefetch(size_t offset, size_t bytes) const;
};

// Maps a user's file into memory, or throws an InputError that names it.
Bytes map_file(const std::filesystem::path& path);
// The same, but a small file is read, which is quicker.
Bytes read_or_map_file(const std::filesystem::path& path);

// Reads a user's file, or throws an InputError that names it, as soon as it proves longer than the limit.
std::string read_small_file(const std::filesystem::path& path, size_t limit);
// Editors on Windows begin UTF-8 files with one.
std::string_view without_byte_order_mark(std::string_view text);

// Changes whenever the file does. Empty if there is none.
std::string file_version(const std::filesystem::path& path);

// Files cross the network this much at a time.
constexpr int64_t kFilePieceBytes = int64_t{2} << 20;

// Durably; a crash leaves either the old contents or the new.
void replace_file(const std::filesystem::path& path, std::string_view contents);
// A new name is durable only once its folder is.
void sync_folder(const std::filesystem::path& folder);

// Keeps other processes from locking the same file, which it creates if need be, until it is destroyed or this process
// dies.
class PathLock {
 public:
  // Throws an InputError, with the message `if_taken` if another holds it.
  PathLock(const std::filesystem::path& path, const std::string& if_taken);
  ~PathLock();
  PathLock(const PathLock&) = delete;
  PathLock& operator=(const PathLock&) = delete;

 private:
  int descriptor_;
};

// A new file, in which every failure to write is a RunError that names it.
class OutputFile {
 public:
  // Fails if the file exists.
  explicit OutputFile(std::filesystem::path path, unsigned permissions = 0666);
  // Goes on with the file, if it exists.
  static OutputFile reopen(std::filesystem::path path);
  ~OutputFile();
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;

  // Claims the disk space now, so that a full disk is found before the work is done.
  void reserve(int64_t bytes);
  void write_at(int64_t offset, std::span<const std::byte> bytes);
  void append(std::string_view text);
  // Cuts the file off here, where appending then goes on.
  void truncate(int64_t bytes);
  void sync() const;
  // Makes the contents durable, then moves the file, so that `destination` is either whole or absent.
  void commit_as(const std::filesystem::path& destination);

 private:
  OutputFile(std::filesystem::path path, int flags, unsigned permissions);
  void check(bool succeeded) const;

  std::filesystem::path path_;
  int descriptor_;
  int64_t appended_ = 0;
};

}  // namespace weft
