#pragma once

#include "common/params/shard.h"

namespace weft {

// Writes one step's updates of a shard into a script. Each sums the users' shares in worker order, applies the rule
// and sends the new value to the other users. With clip_norm, applying waits for finish().
class ShardUpdate {
 public:
  // With a `turn`, it takes only the shares of that asynchronous group, and sends no values.
  ShardUpdate(const Shard& shard, Script& script, std::optional<int> turn = std::nullopt)
      : shard_(shard), plan_(shard.plan_), script_(script), turn_(turn) {}

  // `own` is this node's share, if it is a user.
  void add_chunk(int chunk, const Tensor& own = {});
  void add_rows(int bucket, const std::vector<TouchedRows>& own = {});
  // A bucket that stays on this node.
  void add_local(int bucket, const Tensor& gradient);
  void finish();

 private:
  // An update, and the instructions that must come just before and after it.
  struct Pending {
    Script before;
    op::Update update;
    Script after;
  };

  Pending begin(int bucket, const Shard::Holding& holding) const;
  // `releases` free the shares that were borrowed.
  void submit(int bucket, Pending pending, const Script& releases);
  void write(const Pending& pending);

  const Shard& shard_;
  const plan::Plan& plan_;
  Script& script_;
  const std::optional<int> turn_;
  std::vector<Pending> clipped_;
  std::vector<Tensor> squares_;
};

// Writes the parts one after another, and then zeros, into `whole`.
void join_rows(Script& script, const TouchedRows& whole, const std::vector<TouchedRows>& parts);

}  // namespace weft
