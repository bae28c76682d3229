#pragma once

#include <map>

#include "common/program/arena.h"
#include "common/program/script.h"
#include "common/transport/channels.h"

namespace weft {

using Action = std::function<void(int64_t step)>;

// Carries out one node's transfers and collectives.
//
// A device with memory of its own has a dock for each edge. Its sends only start a download, and leave when the host
// next has to wait, so that the host goes on feeding the device meanwhile.
class Courier {
 public:
  Courier(Device& device, Channels& channels, const Arena& arena)
      : device_(device), channels_(channels), arena_(arena) {}

  Action compile(const Transfer& transfer);
  Action compile(const Collective& collective);

  // Before the first collective, once every node has opened its edges.
  void join_teams();
  // Sends what has only been started.
  void flush();
  // Waits for the tensor, and gives its bytes, which may last only until the next call.
  Payload payload_of(const Tensor& tensor);

 private:
  // Where an edge's tensors lie in the host's memory, if not in place.
  struct Berth {
    size_t bytes = 0;
    std::unique_ptr<Dock> dock;
    Memory narrow;
  };
  struct Departure {
    const Transfer* transfer;
    Channels::Outlet* outlet;
    Berth* berth;
    int64_t step;
  };

  Berth& fit(Berth& berth, size_t bytes, bool narrow);
  Payload payload_in(const Berth& berth, const Tensor& tensor, bool narrow);
  Action compile_send(const Transfer& transfer);
  Action compile_reclaim(const Transfer& transfer);
  Action compile_arrival(const Transfer& transfer);
  void share_among(const std::vector<int>& members, int rank, std::span<std::byte> bytes);

  Device& device_;
  Channels& channels_;
  const Arena& arena_;
  std::map<Edge, Berth> outgoing_, incoming_;
  Berth spare_;
  std::vector<Departure> departures_;
  // This node's rank, by members.
  std::map<std::vector<int>, int> teams_;
};

// Whether the tensor is used where it arrives, and so needs no place in the arena.
bool is_read_in_place(const Transfer& transfer, const Device& device);

}  // namespace weft
