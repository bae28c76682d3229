#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string_view>

namespace weft {

// Philox-4x32-10 (Salmon et al., 2011): four random words from a counter and a key.
std::array<uint32_t, 4> philox(std::array<uint32_t, 4> counter, std::array<uint32_t, 2> key);

// An endless list of random numbers with no state: element i depends on the seed, the stream's name, the round and i
// alone, so any node can draw any stretch of it.
class RandomStream {
 public:
  RandomStream(uint64_t seed, std::string_view name, uint64_t round = 0);

  // Elements first, first + 1, ... as numbers uniform in (-bound, bound).
  void uniform(int64_t first, float bound, std::span<float> out) const;
  // The same, from the standard normal distribution.
  void normal(int64_t first, std::span<float> out) const;
  // Element `index` as a whole number in [0, limit).
  uint64_t below(int64_t index, uint64_t limit) const;

 private:
  std::array<uint32_t, 4> block(int64_t index) const;

  uint64_t key_;
  uint64_t round_;
};

}  // namespace weft
