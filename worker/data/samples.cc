#include "worker/data/samples.h"

#include <bit>
#include <memory>
#include <utility>

namespace weft {
namespace {

constexpr int64_t kLongestStored = int64_t{1} << 23;

// A Feistel network permutes the numbers of 2 * half bits. It is repeated until the result is below `size`.
int64_t permuted(int64_t index, int64_t size, const RandomStream& stream) {
  const unsigned half = (std::bit_width(static_cast<uint64_t>(size)) + 1) / 2;
  const uint64_t limit = uint64_t{1} << half;
  auto value = static_cast<uint64_t>(index);
  do {
    for (uint64_t round = 0; round < 4; ++round) {
      const uint64_t low = value % limit;
      value = low << half | (value >> half ^ stream.below(static_cast<int64_t>(4 * low + round), limit));
    }
  } while (std::cmp_greater_equal(value, size));
  return static_cast<int64_t>(value);
}

}  // namespace

Samples::Samples(std::vector<int64_t> list) : size_(std::ssize(list)) {
  at_ = [list = std::make_shared<std::vector<int64_t>>(std::move(list))](int64_t index) { return (*list)[index]; };
}

Samples Samples::in(const std::vector<Range>& ranges) {
  // For each range: the index after its last, and what turns an index into a sample.
  const auto runs = std::make_shared<std::vector<std::pair<int64_t, int64_t>>>();
  int64_t size = 0;
  for (const Range& range : ranges) {
    size += range.size();
    runs->emplace_back(size, range.end - size);
  }
  return {size, [runs](int64_t index) {
            return index + std::ranges::upper_bound(*runs, index, {}, &std::pair<int64_t, int64_t>::first)->second;
          }};
}

std::vector<int64_t> Samples::list() const {
  std::vector<int64_t> list(size_);
  for (int64_t index = 0; index < size_; ++index) list[index] = at_(index);
  return list;
}

Samples Samples::part(Range range) const {
  return {range.size(), [at = at_, range](int64_t index) { return at(range.begin + index); }};
}

Samples Samples::shuffled(const RandomStream& stream) const {
  if (size_ > kLongestStored)
    return {size_, [all = *this, stream](int64_t index) { return all[permuted(index, all.size(), stream)]; }};
  // std::shuffle may give another order under another standard library.
  std::vector<int64_t> order = list();
  for (int64_t i = size_ - 1; i > 0; --i) std::swap(order[i], order[stream.below(i, i + 1)]);
  return Samples(std::move(order));
}

Samples Samples::sorted() const {
  if (size_ > kLongestStored) return *this;
  std::vector<int64_t> order = list();
  std::ranges::sort(order);
  return Samples(std::move(order));
}

Samples Samples::in_streams(int64_t streams) const {
  return {size_, [all = *this, streams](int64_t index) {
            const int64_t stream = index % streams;
            return all[stream * (all.size() / streams) + std::min(stream, all.size() % streams) + index / streams];
          }};
}

}  // namespace weft
