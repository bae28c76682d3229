#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <tuple>

#include "common/transport/port.h"
#include "common/transport/segment.h"
#include "proto/wire.pb.h"

namespace weft {

// Passes tensors between processes that share memory, so that only their headers cross the socket.
//
// Each edge gets a slot in a segment, which its one credit makes safe to reuse. Any thread may call this class.
class SharedMemory {
 public:
  // The folder is as for a Segment.
  explicit SharedMemory(std::filesystem::path folder);

  // Names a small segment, which a peer can open only if it shares memory with this process. May be empty.
  std::string beacon() const;

  // Copies the payload into the edge's slot and says where that is; or returns nothing if the peer with that beacon
  // could not read it there, or there is no room.
  std::optional<wire::SharedPlace> put(const std::string& beacon, const wire::Slot& edge, const Payload& payload);
  // Empty if the sender has gone.
  Payload get(const wire::SharedPlace& place);

  // Frees every slot and mapping, once no payload refers to it.
  void clear();

 private:
  struct Slot {
    std::shared_ptr<Segment> segment;
    size_t offset = 0;
    size_t bytes = 0;
  };

  bool reaches(const std::string& beacon);
  Slot slot_for(const std::string& beacon, const wire::Slot& edge, size_t bytes);

  std::filesystem::path folder_;
  std::shared_ptr<Segment> beacon_;
  std::mutex mutex_;
  std::map<std::string, bool> reachable_;
  std::map<std::tuple<std::string, uint32_t, int>, Slot> slots_;
  // What is left of the newest segment.
  Slot free_;
  // By token.
  std::map<uint64_t, std::shared_ptr<Segment>> opened_;
};

}  // namespace weft
