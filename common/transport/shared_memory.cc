#include "common/transport/shared_memory.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <fmt/format.h>

#include <cstring>

#include "common/tensor/shape.h"

namespace weft {
namespace {

// Many edges share one, because the kernel allows only so many.
constexpr size_t kSegmentBytes = size_t{16} << 20;

}  // namespace

SharedMemory::SharedMemory(std::filesystem::path folder)
    : folder_(std::move(folder)), beacon_(Segment::create(folder_, Segment::kHeaderBytes)) {
  Segment::sweep(folder_);
}

std::string SharedMemory::beacon() const { return beacon_ ? fmt::format("{}.{}", beacon_->id, beacon_->token) : ""; }

bool SharedMemory::reaches(const std::string& beacon) {
  const auto [entry, is_new] = reachable_.try_emplace(beacon, false);
  if (!is_new) return entry->second;
  const std::pair<std::string, std::string> parts = absl::StrSplit(beacon, '.');
  int id = 0;
  uint64_t token = 0;
  entry->second =
      absl::SimpleAtoi(parts.first, &id) && absl::SimpleAtoi(parts.second, &token) && Segment::open(folder_, id, token);
  return entry->second;
}

SharedMemory::Slot SharedMemory::slot_for(const std::string& beacon, const wire::Slot& edge, size_t bytes) {
  const std::scoped_lock lock(mutex_);
  if (!reaches(beacon)) return {};
  Slot& slot = slots_[{beacon, edge.traffic(), edge.index()}];
  if (slot.bytes >= bytes) return slot;
  bytes = round_up(static_cast<int64_t>(bytes), Segment::kHeaderBytes);
  if (free_.bytes < bytes) {
    const std::shared_ptr<Segment> segment =
        Segment::create(folder_, Segment::kHeaderBytes + std::max(bytes, kSegmentBytes));
    // Without room, the rest of this job's tensors take the socket.
    reachable_[beacon] = segment != nullptr;
    if (!segment) return {};
    free_ = {segment, Segment::kHeaderBytes, segment->memory.size() - Segment::kHeaderBytes};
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
  std::memcpy(&slot.segment->memory[slot.offset], payload.bytes.data(), payload.bytes.size());
  wire::SharedPlace place;
  place.set_segment(slot.segment->id);
  place.set_token(slot.segment->token);
  place.set_offset(slot.offset);
  place.set_bytes(payload.bytes.size());
  return place;
}

Payload SharedMemory::get(const wire::SharedPlace& place) {
  const std::scoped_lock lock(mutex_);
  std::shared_ptr<Segment>& segment = opened_[place.token()];
  if (!segment) segment = Segment::open(folder_, place.segment(), place.token());
  if (!segment || place.offset() > segment->memory.size() || place.bytes() > segment->memory.size() - place.offset())
    return {};
  return {segment->memory.subspan(place.offset(), place.bytes()), segment};
}

void SharedMemory::clear() {
  const std::scoped_lock lock(mutex_);
  reachable_.clear();
  slots_.clear();
  free_ = {};
  opened_.clear();
}

}  // namespace weft
