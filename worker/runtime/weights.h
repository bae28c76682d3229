#pragma once

#include <map>
#include <set>

#include "common/params/shard_update.h"

namespace weft {

// One worker's copy of the pieces that it uses, the gradients that travel, and the shard that it owns.
class Weights {
 public:
  Weights(const plan::Plan& plan, int worker, Arena& arena);

  Shard& shard() { return shard_; }
  const Shard& shard() const { return shard_; }
  Tensor value(int piece) const { return view(values_, piece); }

  // Sends the starting values that it owns, and takes those that no step will bring.
  Script start_script() const;

  // For groups that are not synchronous. Takes the new values that the next step would, and waits until others have
  // taken this worker's.
  Script fetch_script() const;
  // With local steps, after that: hands in how far each replica has moved, and updates the originals that it owns.
  Script reconcile_script() const;
  // And then sets each replica to its original.
  Script adopt_script() const;

 private:
  friend class WeightTraffic;

  // For a table that another node owns and that goes by row.
  struct RemoteTable {
    int owner;
    RowParcel gradients, reply;
  };

  Tensor view(const std::map<int, Tensor>& buckets, int piece) const;
  // The pieces that its layers use, if they take shares.
  std::vector<int> moving_pieces() const;
  Transfer transfer(Transfer::Kind kind, Traffic traffic, int chunk) const;
  Collective collective(Collective::Kind kind, const std::vector<int>& chunks) const;
  // Gives every user the values of the chunks that travel in collectives.
  void write_broadcasts(Script& script) const;

  const plan::Plan& plan_;
  int worker_;
  // By bucket.
  std::map<int, Tensor> values_;
  std::map<int, Tensor> gradients_;
  std::map<int, RemoteTable> remote_tables_;
  Shard shard_;
  // By piece whose chunks travel: those that it overlaps.
  std::map<int, std::vector<int>> chunks_of_;
  // The collective rounds that this worker takes part in.
  std::vector<std::vector<int>> rounds_;
};

// Writes one script's transfers and updates of weights, as its layers come and go.
class WeightTraffic {
 public:
  // `uses` counts, by piece, the calls of a layer that will each hand in a gradient: one for each micro-batch of each
  // layer that shares it.
  WeightTraffic(const Weights& weights, std::map<int, int> uses, Script& script);

  // Before a piece is first read: waits for this step's value.
  void await(int piece);
  // Where a use should write the piece's gradient; "none" if it takes no gradient, or only touched rows.
  Tensor gradient(int piece);
  // After each use, with what it wrote or touched, if anything. After the last, updates a piece that stays, or sends
  // what is now complete.
  void hand_in(int piece, const Tensor& gradient, const TouchedRows& touched);
  // After backward: updates the rest of what this worker owns, in the order that the next forward needs it.
  void finish(bool reconciling = false);

 private:
  const plan::Bucket& bucket_of(int piece) const { return plan_.buckets(plan_.pieces(piece).bucket()); }
  const std::vector<int>& chunks_of(int piece) const;
  // Whether this worker exchanges the chunk with its owner by messages.
  bool is_remote(int chunk) const;
  void reduce_complete_rounds();
  void send_rows(int bucket);

  const Weights& weights_;
  const plan::Plan& plan_;
  Script& script_;
  ShardUpdate update_;
  // By piece: the uses still to come, and the sum of the gradients so far.
  std::map<int, int> uses_;
  std::map<int, Tensor> sums_;
  // By bucket that goes by row.
  std::map<int, std::vector<TouchedRows>> touched_;
  std::set<int> awaited_tables_;
  // By chunk.
  std::vector<bool> awaited_;
  std::vector<bool> reclaimed_;
  std::vector<int> unwritten_pieces_;
  size_t reduced_rounds_ = 0;
};

}  // namespace weft
