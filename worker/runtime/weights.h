#pragma once

#include <map>

#include "common/params/shard.h"

namespace weft {

// One worker's copy of the pieces that it uses, the gradients that travel, and the shard that it owns.
class Weights {
 public:
  Weights(const plan::Plan& plan, int worker, Arena& arena);

  Shard& shard() { return shard_; }
  const Shard& shard() const { return shard_; }
  Tensor value(int piece) const { return view(values_, piece); }

 private:
  friend class WeightTraffic;

  Tensor view(const std::map<int, Tensor>& buckets, int piece) const;

  const plan::Plan& plan_;
  int worker_;
  // By bucket.
  std::map<int, Tensor> values_;
  std::map<int, Tensor> gradients_;
  Shard shard_;
  // By piece that travels: the chunks that it overlaps.
  std::map<int, std::vector<int>> chunks_of_;
};

// Writes one script's transfers and updates of weights, as its layers come and go.
class WeightTraffic {
 public:
  WeightTraffic(const Weights& weights, Script& script);

  // Before a piece is first read: waits for this step's value.
  void await(int piece);
  // Where backward should write the piece's gradient.
  Tensor gradient(int piece);
  // After it has: updates a piece that stays, or sends each chunk that is now complete.
  void gradient_written(int piece, const Tensor& gradient);
  // After backward: updates the chunks that this worker owns, in the order that the next forward needs them.
  void update_owned_chunks();

 private:
  Transfer transfer(Transfer::Kind kind, Traffic traffic, int chunk) const;
  const std::vector<int>& chunks_of(int piece) const;
  bool owns(int chunk) const { return weights_.plan_.chunks(chunk).owner() == weights_.worker_; }

  const Weights& weights_;
  Script& script_;
  // By chunk.
  std::vector<bool> awaited_;
  std::vector<bool> reclaimed_;
  std::vector<int> unwritten_pieces_;
};

}  // namespace weft
