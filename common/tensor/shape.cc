#include "common/tensor/shape.h"

#include <fmt/ranges.h>

namespace weft {

int64_t element_count(const Shape& shape) {
  int64_t count = 1;
  for (const int64_t size : shape) {
    if (size < 0) return kMaxElements + 1;
    if (__builtin_mul_overflow(count, size, &count) || count > kMaxElements) count = kMaxElements + 1;
  }
  return count;
}

std::string to_string(const Shape& shape) { return fmt::format("{}", shape); }

Shape with_batch(int64_t batch, const Shape& sample) {
  Shape shape = sample;
  shape.insert(shape.begin(), batch);
  return shape;
}

Shape dense_strides(const Shape& shape, Layout layout) {
  if (layout == Layout::kChannelsLast) return {shape[1] * shape[2] * shape[3], 1, shape[1] * shape[3], shape[1]};
  Shape strides(shape.size(), 1);
  for (size_t dim = shape.size(); dim > 1; --dim) strides[dim - 2] = strides[dim - 1] * shape[dim - 1];
  return strides;
}

Box whole_box(const Shape& shape) {
  Box box;
  for (const int64_t size : shape) box.push_back({0, size});
  return box;
}

Shape shape_of(const Box& box) {
  Shape shape;
  for (const Range& range : box) shape.push_back(range.size());
  return shape;
}

Box intersect(const Box& a, const Box& b) {
  Box both;
  for (size_t dim = 0; dim < a.size(); ++dim) both.push_back(intersect(a[dim], b[dim]));
  return both;
}

void for_each_stretch(const Shape& whole, const Box& box, Range elements,
                      const std::function<void(int64_t, int64_t, int64_t)>& visit) {
  const Shape strides = dense_strides(whole, Layout::kRowMajor);
  int64_t stretch = 1;
  for (size_t dim = box.size(); dim-- > 0;) {
    stretch *= box[dim].size();
    if (box[dim].size() != whole[dim]) break;
  }
  for (int64_t position = elements.begin; position < elements.end;) {
    int64_t in_whole = 0;
    int64_t rest = position;
    for (size_t dim = box.size(); dim-- > 0;) {
      in_whole += (box[dim].begin + rest % box[dim].size()) * strides[dim];
      rest /= box[dim].size();
    }
    const int64_t count = std::min(stretch - position % stretch, elements.end - position);
    visit(in_whole, position, count);
    position += count;
  }
}

}  // namespace weft
