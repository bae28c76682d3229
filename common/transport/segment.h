#pragma once

#include <filesystem>
#include <memory>
#include <span>

namespace weft {

// Memory that other processes of this user can map, if they are given its id and its token.
//
// By default it is a System V segment, which vanishes with its last user however that ends, and is not bound by a
// container's small /dev/shm. Containers that do not share System V's namespace can share a `folder` instead, which
// should be a tmpfs. A segment is then a file there.
struct Segment {
  // Where the token is kept. On another host, the same id may name something else.
  static constexpr size_t kHeaderBytes = 256;

  // Both return nothing on failure. A segment that is opened is read-only.
  static std::shared_ptr<Segment> create(const std::filesystem::path& folder, size_t bytes);
  static std::shared_ptr<Segment> open(const std::filesystem::path& folder, int id, uint64_t token);
  // Removes the files of processes that were killed.
  static void sweep(const std::filesystem::path& folder);

  int id = 0;
  uint64_t token = 0;
  std::span<std::byte> memory;
};

}  // namespace weft
