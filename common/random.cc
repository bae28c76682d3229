#include "common/random.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <cmath>
#include <numbers>

namespace weft {
namespace {

uint32_t low(uint64_t value) { return static_cast<uint32_t>(value); }
uint32_t high(uint64_t value) { return static_cast<uint32_t>(value >> 32U); }

// Strictly inside (0, 1), so that its logarithm is finite.
float to_unit(uint32_t word) { return (static_cast<float>(word >> 9U) + 0.5F) * 0x1p-23F; }

// Fills `out` with elements from `first` on, where four_at(n) gives elements 4n to 4n + 3.
template <class FourAt>
void fill(int64_t first, std::span<float> out, const FourAt& four_at) {
  size_t done = 0;
  for (int64_t block = first / 4, lane = first % 4; done < out.size(); ++block, lane = 0) {
    const std::array<float, 4> values = four_at(block);
    for (; lane < 4 && done < out.size(); ++lane) out[done++] = values[lane];
  }
}

}  // namespace

std::array<uint32_t, 4> philox(std::array<uint32_t, 4> counter, std::array<uint32_t, 2> key) {
#pragma GCC unroll 10
  for (int round = 0; round < 10; ++round) {
    const uint64_t first = uint64_t{0xD2511F53} * counter[0];
    const uint64_t second = uint64_t{0xCD9E8D57} * counter[2];
    counter = {high(second) ^ counter[1] ^ key[0], low(second), high(first) ^ counter[3] ^ key[1], low(first)};
    key = {key[0] + 0x9E3779B9, key[1] + 0xBB67AE85};
  }
  return counter;
}

RandomStream::RandomStream(uint64_t seed, std::string_view name, uint64_t round)
    : key_(XXH64(name.data(), name.size(), seed)), round_(round) {}

std::array<uint32_t, 4> RandomStream::block(int64_t index) const {
  return philox({low(index), high(index), low(round_), high(round_)}, {low(key_), high(key_)});
}

void RandomStream::uniform(int64_t first, float bound, std::span<float> out) const {
  fill(first, out, [&](int64_t index) {
    const auto words = block(index);
    std::array<float, 4> values{};
    for (size_t i = 0; i < 4; ++i) values[i] = (2 * to_unit(words[i]) - 1) * bound;
    return values;
  });
}

void RandomStream::normal(int64_t first, std::span<float> out) const {
  fill(first, out, [&](int64_t index) {
    const auto words = block(index);
    std::array<float, 4> values{};
    for (size_t i = 0; i < 4; i += 2) {  // Box and Muller's transform
      const float radius = std::sqrt(-2 * std::log(to_unit(words[i])));
      const float angle = 2 * std::numbers::pi_v<float> * to_unit(words[i + 1]);
      values[i] = radius * std::cos(angle);
      values[i + 1] = radius * std::sin(angle);
    }
    return values;
  });
}

uint64_t RandomStream::below(int64_t index, uint64_t limit) const {
  const auto words = block(index);
  return (uint64_t{words[0]} << 32U | words[1]) % limit;
}

}  // namespace weft
