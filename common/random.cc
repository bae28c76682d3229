#include "common/random.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <cmath>
#include <numbers>

namespace weft {
namespace {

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

RandomStream::RandomStream(uint64_t seed, std::string_view name, uint64_t round)
    : key_(XXH64(name.data(), name.size(), seed)), round_(round) {}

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
