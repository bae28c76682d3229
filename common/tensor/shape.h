#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

namespace weft {

// Always in the logical order that users see, whatever the layout in memory.
using Shape = std::vector<int64_t>;

constexpr size_t kMaxRank = 8;
constexpr int64_t kMaxElements = int64_t{1} << 40;

// Above kMaxElements for a shape that is too large or has a negative size, so one test checks a shape from a user.
int64_t element_count(const Shape& shape);
std::string to_string(const Shape& shape);
Shape with_batch(int64_t batch, const Shape& sample);

constexpr int64_t ceil_div(int64_t value, int64_t divisor) { return (value + divisor - 1) / divisor; }
constexpr int64_t round_up(int64_t value, int64_t multiple) { return ceil_div(value, multiple) * multiple; }

// Channels-last stores [batch, channels, height, width] in the order batch, height, width, channels.
enum class Layout : uint8_t { kRowMajor, kChannelsLast };
Shape dense_strides(const Shape& shape, Layout layout);

// Half-open.
struct Range {
  int64_t begin = 0;
  int64_t end = 0;

  int64_t size() const { return end - begin; }
  bool empty() const { return end == begin; }
  bool contains(int64_t index) const { return index >= begin && index < end; }
  bool operator==(const Range&) const = default;
};

constexpr Range intersect(Range a, Range b) {
  const int64_t begin = std::max(a.begin, b.begin);
  return {begin, std::max(begin, std::min(a.end, b.end))};
}

// A range along each dimension.
using Box = std::vector<Range>;

Box whole_box(const Shape& shape);
Shape shape_of(const Box& box);
Box intersect(const Box& a, const Box& b);

// Walks `elements` of the box, counted in the box's own row-major order, as stretches that are also contiguous in the
// whole tensor. `visit` gets a stretch's first position in the whole, its first position in the box, and its length.
void for_each_stretch(const Shape& whole, const Box& box, Range elements,
                      const std::function<void(int64_t in_whole, int64_t in_box, int64_t count)>& visit);

}  // namespace weft
