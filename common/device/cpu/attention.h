#pragma once

#include "common/device/cpu/product.h"
#include "common/device/operation.h"

// The sizes and the scratch memory of attention.
//
// A task takes one key head of one sample at a time, and packs its keys and values. Scores exist only for a *block* of
// queries and keys: forward keeps a running maximum and sum for each query, and backward computes the scores again.
namespace weft::cpu {

struct AttentionGeometry {
  static constexpr int64_t kQueries = 4 * kTileRows;
  static constexpr int64_t kKeys = 128;

  explicit AttentionGeometry(const op::Heads& heads)
      : steps(heads.query.size(1)),
        key_steps(heads.key.size(1)),
        size(heads.head_size),
        padded_size(round_up(size, kWidestVector)),
        key_heads(heads.key.size(2) / size),
        group(heads.query.size(2) / heads.key.size(2)) {}

  // One head's keys or values as [step][feature], or as [block][feature][step in it].
  int64_t head_floats() const { return round_up(key_steps, kKeys) * padded_size; }
  int64_t queries_floats() const { return kQueries * padded_size; }
  static constexpr int64_t kScoresFloats = kQueries * kKeys;

  int64_t steps, key_steps, size, padded_size, key_heads;
  // Query heads for each key head.
  int64_t group;
};

}  // namespace weft::cpu
