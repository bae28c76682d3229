#pragma once

#include <map>

#include "common/plan_queries.h"
#include "common/program/program.h"

namespace weft {

// The chunks that one node owns: their values and updater state. It is passive. It writes the instructions that
// update its chunks into the script of whoever drives it, which is a server or a worker.
class Shard {
 public:
  // `buckets` holds the node's own copy of each bucket that it uses, which then doubles as the owner's value.
  Shard(const plan::Plan& plan, int node, Arena& arena, const std::map<int, Tensor>& buckets = {});

  // In the plan's order.
  const std::vector<int>& chunks() const { return order_; }

  // Sends every starting value to its users.
  Script publish_script() const;
  // Sums a chunk's gradient shares in worker order, applies the update and sends the new value to the other users.
  // `own_share` is this node's, if it is a user.
  void write_update(Script& script, int chunk, const Tensor& own_share = {}) const;
  // Updates a bucket that stays on this node.
  void write_local_update(Script& script, int bucket, const Tensor& gradient) const;

  // Opens the edges to the coordinator, which load and save need.
  void connect(Channels& channels) const;
  // Sets the starting values: the coordinator's if it has any, or else random ones.
  void load(Machine& machine) const;
  // Before each run of a script that updates.
  void begin_step(Device& device, int64_t step);
  // Sends every value to the coordinator, through one buffer.
  void save(Machine& machine, int64_t step) const;

 private:
  struct Holding {
    Tensor value;
    std::vector<Tensor> state;
  };

  std::vector<int> other_users(int chunk) const;
  Edge stored_edge(int chunk) const { return {Traffic::kStoredWeight, chunk, coordinator_number(plan_)}; }
  size_t largest_chunk_bytes() const;

  const plan::Plan& plan_;
  int node_;
  UpdateRule rule_;
  Tensor scalars_;
  UpdateScalars host_scalars_{};
  std::vector<int> order_;
  std::map<int, Holding> by_chunk_;
  // The chunks that the node owns of each bucket, end to end.
  std::map<int, Holding> by_bucket_;
};

}  // namespace weft
