#pragma once

#include <cstddef>
#include <memory>

#include "common/tensor/shape.h"

namespace weft {

// Layers write no kBFloat16: it is for the rounded copies of factors.
enum class DataType : uint8_t { kFloat32, kInt32, kBFloat16 };
constexpr int64_t bytes_in(DataType type) { return type == DataType::kBFloat16 ? 2 : 4; }

// A stretch of device memory. It is described first and given its address later, by an Arena.
struct Storage {
  size_t bytes = 0;
  // A temporary is written once in a step, and its memory is reused after its last reader.
  bool temporary = true;
  std::byte* address = nullptr;
  // Set while the address lies outside the arena.
  std::shared_ptr<std::byte> lender;
};

// A strided view of a Storage. Copies share it. A default-constructed tensor stands for "none".
class Tensor {
 public:
  Tensor() = default;
  // A new dense temporary.
  explicit Tensor(Shape shape, Layout layout = Layout::kRowMajor, DataType type = DataType::kFloat32);
  // A new temporary with the shape and strides of a dense tensor.
  static Tensor like(const Tensor& dense, DataType type = DataType::kFloat32);

  explicit operator bool() const { return storage_ != nullptr; }
  const Shape& shape() const { return shape_; }
  const Shape& strides() const { return strides_; }
  int64_t size(size_t dim) const { return shape_[dim]; }
  int64_t count() const { return element_count(shape_); }
  size_t bytes() const { return count() * element_bytes(); }
  int64_t element_bytes() const { return bytes_in(type_); }
  // In bytes, from the start of its storage.
  int64_t offset() const { return offset_; }
  DataType type() const { return type_; }
  const std::shared_ptr<Storage>& storage() const { return storage_; }

  // A device address, or null for "none". The host may use it only if the device shares the host's memory.
  template <class T = float>
  T* data() const {
    return storage_ ? reinterpret_cast<T*>(storage_->address + offset_) : nullptr;
  }

  // How many numbers lie from its first to its last. For a dense tensor, that is its count.
  int64_t extent() const;
  bool covers_storage() const { return bytes() == storage_->bytes; }
  // Whether the two have one shape and step through memory alike.
  bool laid_out_like(const Tensor& other) const;
  bool same_view(const Tensor& other) const;

  Tensor slice(size_t dim, Range range) const;
  // The same memory read as a dense row-major tensor. This one must be dense.
  Tensor viewed_as(Shape shape) const;
  // [everything else, last dimension] of a dense row-major tensor.
  Tensor rows() const;
  // [everything else, `width`] of a dense tensor, in the order of its memory.
  Tensor rows(int64_t width) const { return viewed_as({count() / width, width}); }
  // All of its storage, as a list.
  Tensor whole_storage() const;
  // The same memory as numbers of another type.
  Tensor as(DataType type) const;
  // A matrix with its two dimensions exchanged.
  Tensor transposed() const;
  // This view, were its storage to begin where `home` does.
  Tensor moved_to(const Tensor& home) const;
  // This view of some of a dense tensor's numbers, taken of a copy of them, which may have another type.
  Tensor in_copy(const Tensor& original, const Tensor& copy) const;

 private:
  std::shared_ptr<Storage> storage_;
  int64_t offset_ = 0;
  Shape shape_;
  Shape strides_;
  DataType type_ = DataType::kFloat32;
};

}  // namespace weft
