#include "common/storage/array.h"

#include <hwy/base.h>

#include <bit>
#include <cmath>
#include <cstring>

#include "common/error.h"

namespace weft {
namespace {

// Calls body with a value of the type.
template <class Body>
auto with_type(NumberType type, const Body& body) {
  switch (type) {
      // clang-format off
    case NumberType::kU8: return body(uint8_t{});
    case NumberType::kI8: return body(int8_t{});
    case NumberType::kU16: return body(uint16_t{});
    case NumberType::kI16: return body(int16_t{});
    case NumberType::kU32: return body(uint32_t{});
    case NumberType::kI32: return body(int32_t{});
    case NumberType::kU64: return body(uint64_t{});
    case NumberType::kI64: return body(int64_t{});
    case NumberType::kF16: return body(hwy::float16_t{});
    case NumberType::kBF16: return body(hwy::bfloat16_t{});
    case NumberType::kF32: return body(float{});
    default: return body(double{});
      // clang-format on
  }
}

int64_t column_major_position(const Shape& shape, int64_t row_major) {
  int64_t position = 0;
  for (size_t dim = shape.size(); dim-- > 0;) {
    position = position * shape[dim] + row_major % shape[dim];
    row_major /= shape[dim];
  }
  return position;
}

template <class Out>
void convert(const Array& array, int64_t first, std::span<Out> out, Out scale) {
  with_type(array.type, [&]<class Stored>(Stored) {
    const std::byte* data = array.bytes.view.data();
    const auto number_at = [&](int64_t position, bool swap) {
      std::array<std::byte, sizeof(Stored)> raw;
      std::memcpy(raw.data(), data + position * sizeof(Stored), sizeof(Stored));
      if (swap) std::ranges::reverse(raw);
      return hwy::ConvertScalarTo<Out>(std::bit_cast<Stored>(raw)) * scale;
    };
    const int64_t count = std::ssize(out);
    if (!array.column_major && (!array.big_endian || sizeof(Stored) == 1)) {
#pragma omp simd
      for (int64_t i = 0; i < count; ++i) out[i] = number_at(first + i, false);
      return;
    }
    for (int64_t i = 0; i < count; ++i) {
      out[i] =
          number_at(array.column_major ? column_major_position(array.shape, first + i) : first + i, array.big_endian);
    }
  });
}

}  // namespace

size_t size_of(NumberType type) {
  return with_type(type, [](auto value) { return sizeof(value); });
}

void Array::check_size() const {
  if (shape.size() > kMaxRank || element_count(shape) > kMaxElements) {
    throw InputError("{} claims the shape {}, but an array may have at most {} dimensions and {} numbers", source,
                     to_string(shape), kMaxRank, kMaxElements);
  }
  const size_t expected = element_count(shape) * size_of(type);
  if (bytes.view.size() == expected) return;
  throw InputError("{} is {}: its shape {} needs {} bytes of numbers, but it holds {}", source,
                   bytes.view.size() < expected ? "cut short" : "longer than its header says", to_string(shape),
                   expected, bytes.view.size());
}

void Array::read(int64_t first, std::span<float> out, float scale) const { convert(*this, first, out, scale); }

void Array::read(int64_t first, std::span<double> out) const { convert(*this, first, out, 1.0); }

void Array::read(int64_t first, std::span<int32_t> out) const { convert(*this, first, out, 1); }

std::optional<int64_t> Array::find_non_finite(float scale) const {
  if (type < NumberType::kF16) return std::nullopt;
  const int64_t count = element_count(shape);
  std::array<float, 4096> buffer{};
  for (int64_t first = 0; first < count; first += std::ssize(buffer)) {
    const std::span block(buffer.data(), std::min(std::ssize(buffer), count - first));
    read(first, block, scale);
    if (all_finite(block)) continue;
    return first + (std::ranges::find_if_not(block, [](float x) { return std::isfinite(x); }) - block.begin());
  }
  return std::nullopt;
}

bool all_finite(std::span<const float> values) {
  // Zero times a number is zero, unless the number is infinite or NaN.
  float sum = 0;
#pragma omp simd reduction(+ : sum)
  for (size_t i = 0; i < values.size(); ++i) sum += values[i] * 0;  // NOLINT(modernize-loop-convert): OpenMP's form
  return sum == 0;
}

}  // namespace weft
