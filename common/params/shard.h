#pragma once

#include <map>

#include "common/params/row_parcel.h"
#include "common/program/program.h"
#include "proto/wire.pb.h"

namespace weft {

// The chunks that one node owns: their values and updater state. It is passive. ShardUpdate writes the instructions
// that update it into the script of whoever drives it, which is a server or a worker.
class Shard {
 public:
  // `buckets` holds the node's own copy of each bucket that it uses, which then doubles as the owner's value.
  Shard(const plan::Plan& plan, int node, Arena& arena, const std::map<int, Tensor>& buckets = {});

  // In the plan's order.
  const std::vector<int>& chunks() const { return order_; }
  const Tensor& value(int chunk) const { return by_chunk_.at(chunk).value; }
  // Those of a bucket that it sends values to.
  std::vector<int> other_users(int bucket) const;

  // Sends every starting value to its users.
  Script publish_script() const;
  // Writes where the chunk's value will be after this many more updates, as far as SGD's momentum tells.
  void write_look_ahead(Script& script, int chunk, int updates, const Tensor& out) const;

  // Opens the edges to the coordinator, which load and save need.
  void connect(Channels& channels) const;
  // Sets the starting values and state: the coordinator's if it has any.
  void load(Machine& machine, const wire::Start& start) const;
  // Around each run of a script that updates. The second waits for the device, and throws a RunError that names the
  // parameter if an update has made one NaN or infinite.
  void begin_step(Device& device, const UpdateScalars& scalars);
  void end_step(Device& device, int64_t step);
  // Sends each chunk's value and then, if ordered, its state to the coordinator, one tensor at a time.
  void save(Machine& machine, const wire::Order& order) const;

 private:
  friend class ShardUpdate;

  struct Holding {
    Tensor value;
    std::vector<Tensor> state;

    // The value first.
    std::vector<Tensor> all() const;
  };

  // Sends the table's rows that the bucket's reply names.
  void write_row_reply(Script& script, int bucket, bool for_next_step) const;
  Edge stored_edge(int chunk) const { return {Traffic::kStoredWeight, chunk, coordinator_number(plan_)}; }
  size_t largest_chunk_bytes() const;

  const plan::Plan& plan_;
  int node_;
  Tensor scalars_;
  UpdateScalars host_scalars_{};
  std::vector<int> order_;
  std::map<int, Holding> by_chunk_;
  // The chunks that the node owns of each bucket, end to end.
  std::map<int, Holding> by_bucket_;
  // By bucket that goes by row and has other users.
  std::map<int, RowParcel> replies_;
};

}  // namespace weft
