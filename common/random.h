#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string_view>

namespace weft {

// Philox-4x32-10 (Salmon et al., 2011): four random words from a counter and a key.
constexpr std::array<uint32_t, 4> philox(std::array<uint32_t, 4> counter, std::array<uint32_t, 2> key) {
  auto [a, b, c, d] = counter;
#pragma GCC unroll 10
  for (uint32_t round = 0; round < 10; ++round) {
    const uint64_t first = uint64_t{0xD2511F53} * a;
    const uint64_t second = uint64_t{0xCD9E8D57} * c;
    a = static_cast<uint32_t>(second >> 32U) ^ b ^ (key[0] + round * 0x9E3779B9);
    c = static_cast<uint32_t>(first >> 32U) ^ d ^ (key[1] + round * 0xBB67AE85);
    b = static_cast<uint32_t>(second);
    d = static_cast<uint32_t>(first);
  }
  return {a, b, c, d};
}

// Block `index` of a stream, in a round.
constexpr std::array<uint32_t, 4> random_block(uint64_t key, uint64_t round, uint64_t index) {
  const auto low = [](uint64_t value) { return static_cast<uint32_t>(value); };
  return philox({low(index), low(index >> 32U), low(round), low(round >> 32U)}, {low(key), low(key >> 32U)});
}

// Dropout gives each number a 16-bit lot, and drops those below rate * 65536. Of every kLotsPerDraw numbers, number n
// takes half n / 16 of the eight in block n % 16, so that vectors of any width can draw them side by side.
constexpr int64_t kBlocksPerDraw = 16;
constexpr int64_t kLotsPerDraw = 8 * kBlocksPerDraw;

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

  uint64_t key() const { return key_; }

 private:
  std::array<uint32_t, 4> block(int64_t index) const { return random_block(key_, round_, index); }

  uint64_t key_;
  uint64_t round_;
};

}  // namespace weft
