#include "common/transport/shared_memory.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <fmt/format.h>
#include <sys/shm.h>
#include <unistd.h>

#include <cstring>

#include "common/tensor/shape.h"
#include "common/transport/secret.h"

namespace weft {
namespace {

// A segment begins with a random token, since on another host the same id may name something else.
constexpr size_t kHeaderBytes = 256;
// The kernel allows only so many segments, and pages that are never touched cost nothing.
constexpr size_t kSegmentBytes = size_t{64} << 20;

}  // namespace

class SharedMemory::Segment {
 public:
  // Both return null on failure.
  static std::shared_ptr<Segment> create(size_t bytes) {
    const int id = shmget(IPC_PRIVATE, bytes, IPC_CREAT | 0600);
    if (id < 0) return nullptr;
    std::shared_ptr<Segment> segment = attach(id, 0);
    // Linux lets others attach until the last user has gone.
    shmctl(id, IPC_RMID, nullptr);
    const uint64_t token = random_token();
    if (segment) std::memcpy(segment->data, &token, sizeof(token));
    return segment;
  }

  static std::shared_ptr<Segment> open(int id, uint64_t token) {
    std::shared_ptr<Segment> segment = attach(id, SHM_RDONLY);
    return segment && segment->token() == token ? segment : nullptr;
  }

  ~Segment() { shmdt(data); }

  uint64_t token() const { return *reinterpret_cast<const uint64_t*>(data); }

  int id = 0;
  std::byte* data = nullptr;
  size_t bytes = 0;

 private:
  static std::shared_ptr<Segment> attach(int id, int flags) {
    shmid_ds facts{};
    // Root could read another user's segment, but that user could not read root's in return.
    if (shmctl(id, IPC_STAT, &facts) != 0 || facts.shm_perm.uid != geteuid() || facts.shm_segsz < kHeaderBytes)
      return nullptr;
    void* address = shmat(id, nullptr, flags);
    if (reinterpret_cast<intptr_t>(address) == -1) return nullptr;
    auto segment = std::make_shared<Segment>();
    segment->id = id;
    segment->data = static_cast<std::byte*>(address);
    segment->bytes = facts.shm_segsz;
    return segment;
  }
};

SharedMemory::SharedMemory() : beacon_(Segment::create(kHeaderBytes)) {}

std::string SharedMemory::beacon() const { return beacon_ ? fmt::format("{}.{}", beacon_->id, beacon_->token()) : ""; }

bool SharedMemory::reaches(const std::string& beacon) {
  const auto [entry, is_new] = reachable_.try_emplace(beacon, false);
  if (!is_new) return entry->second;
  const std::pair<std::string, std::string> parts = absl::StrSplit(beacon, '.');
  int id = 0;
  uint64_t token = 0;
  entry->second =
      absl::SimpleAtoi(parts.first, &id) && absl::SimpleAtoi(parts.second, &token) && Segment::open(id, token);
  return entry->second;
}

SharedMemory::Slot SharedMemory::slot_for(const std::string& beacon, const wire::Slot& edge, size_t bytes) {
  const std::scoped_lock lock(mutex_);
  if (!reaches(beacon)) return {};
  Slot& slot = slots_[{beacon, edge.traffic(), edge.index()}];
  if (slot.bytes >= bytes) return slot;
  bytes = round_up(static_cast<int64_t>(bytes), kHeaderBytes);
  if (free_.bytes < bytes) {
    const std::shared_ptr<Segment> segment = Segment::create(kHeaderBytes + std::max(bytes, kSegmentBytes));
    if (!segment) return {};
    free_ = {segment, kHeaderBytes, segment->bytes - kHeaderBytes};
  }
  slot = {free_.segment, free_.offset, bytes};
  free_.offset += bytes;
  free_.bytes -= bytes;
  return slot;
}

std::optional<wire::SharedPlace> SharedMemory::put(const std::string& beacon, const wire::Slot& edge,
                                                   const Payload& payload) {
  const Slot slot = slot_for(beacon, edge, payload.bytes.size());
  if (!slot.segment) return std::nullopt;
  std::memcpy(slot.segment->data + slot.offset, payload.bytes.data(), payload.bytes.size());
  wire::SharedPlace place;
  place.set_segment(slot.segment->id);
  place.set_token(slot.segment->token());
  place.set_offset(slot.offset);
  place.set_bytes(payload.bytes.size());
  return place;
}

std::optional<Payload> SharedMemory::get(const wire::SharedPlace& place) {
  const std::scoped_lock lock(mutex_);
  std::shared_ptr<Segment>& segment = opened_[place.segment()];
  if (!segment) segment = Segment::open(place.segment(), place.token());
  if (!segment || place.offset() > segment->bytes || place.bytes() > segment->bytes - place.offset())
    return std::nullopt;
  return Payload{{segment->data + place.offset(), place.bytes()}, segment};
}

void SharedMemory::clear() {
  const std::scoped_lock lock(mutex_);
  reachable_.clear();
  slots_.clear();
  free_ = {};
  opened_.clear();
}

}  // namespace weft
