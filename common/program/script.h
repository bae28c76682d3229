#pragma once

#include <variant>
#include <vector>

#include "common/device/device.h"
#include "common/transport/edge.h"

namespace weft {

// Moves a dense tensor along an edge.
struct Transfer {
  enum class Kind : uint8_t {
    // Does not wait. The tensor must not change until it is reclaimed.
    kSend,
    // Waits until the last tensor sent on the edge, if any, has been taken.
    kReclaim,
    // Waits for the tensor and copies it into place.
    kReceive,
    // The same, unless an earlier script has already received this step's.
    kRefresh,
    // Waits for the tensor, which is then read where it arrived, until it is released.
    kBorrow,
    kRelease,
  };

  Kind kind;
  Edge edge;
  Tensor tensor;
  // What is sent belongs to the step after the one being run, as new weights do.
  bool for_next_step = false;
  // It travels as bfloat16.
  bool narrow = false;

  size_t bytes_on_wire() const { return tensor.bytes() / (narrow ? 2 : 1); }
};

// Says whose instructions follow, for the cache modes and for timing: a stage's, going one way through one micro-batch.
// Stages are numbered in forward order.
struct Mark {
  static constexpr int kNoStage = -1;

  int micro_batch = 0;
  int stage = kNoStage;
  bool backward = false;
};

// Parks a tensor in the host's memory, or brings back the one that was parked under this ticket.
struct Stash {
  Tensor tensor;
  int ticket;
  bool restores;
};

using Instruction = std::variant<Operation, Transfer, Mark, Stash, Collective>;

// What one node does in one step, in order. It names no device and no address, so any process can write and check
// any node's script.
using Script = std::vector<Instruction>;

Operands operands_of(Instruction& instruction);

// The instruction as an operation of this type, or null.
template <class Op>
Op* operation_as(Instruction& instruction) {
  return std::get_if<Op>(std::get_if<Operation>(&instruction));
}

// Gives each of `nodes` every one's tensor, in their order. All must call it with the same traffic and index.
std::vector<Tensor> all_gather(Script& script, const Tensor& own, Traffic traffic, int index, int self,
                               const std::vector<int>& nodes);

// Reclaims every temporary that the script sends: before its edge is used again, or else at the end.
void reclaim_temporaries(Script& script);

// Moves each collective after the last transfer that comes before its await. A device may stall while a collective is
// under way, so no member may then still depend on another's host.
void defer_collectives(Script& script);

// Tensor bytes that one run of the script sends.
TrafficBytes bytes_sent_by(const Script& script);

}  // namespace weft
