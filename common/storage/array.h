#pragma once

#include <optional>
#include <string>

#include "common/storage/file.h"
#include "common/tensor/shape.h"

namespace weft {

enum class NumberType : uint8_t { kU8, kI8, kU16, kI16, kU32, kI32, kU64, kI64, kF16, kBF16, kF32, kF64 };

size_t size_of(NumberType type);

// Numbers as a file stores them. They are converted as they are read, and positions always count in row-major order.
struct Array {
  // The file, for messages.
  std::string source;
  Shape shape;
  NumberType type = NumberType::kF32;
  bool big_endian = false;
  bool column_major = false;
  Bytes bytes;

  // Throws an InputError unless there are exactly as many bytes as the shape calls for.
  void check_size() const;

  void read(int64_t first, std::span<float> out, float scale = 1) const;
  void read(int64_t first, std::span<double> out) const;
  // Every number must be whole, and fit.
  void read(int64_t first, std::span<int32_t> out) const;

  // The position of the first number that is not finite in fp32, once scaled.
  std::optional<int64_t> find_non_finite(float scale = 1) const;
};

bool all_finite(std::span<const float> values);

}  // namespace weft
