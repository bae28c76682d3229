#include "common/tensor/tensor.h"

#include <stdexcept>
#include <utility>

namespace weft {

Tensor::Tensor(Shape shape, Layout layout, DataType type)
    : storage_(std::make_shared<Storage>()),
      shape_(std::move(shape)),
      strides_(dense_strides(shape_, layout)),
      type_(type) {
  storage_->bytes = bytes();
}

Tensor Tensor::like(const Tensor& dense, DataType type) {
  Tensor fresh(dense.shape_, Layout::kRowMajor, type);
  fresh.strides_ = dense.strides_;
  return fresh;
}

int64_t Tensor::extent() const {
  if (count() == 0) return 0;
  int64_t last = 0;
  for (size_t dim = 0; dim < shape_.size(); ++dim) last += (shape_[dim] - 1) * strides_[dim];
  return last + 1;
}

bool Tensor::laid_out_like(const Tensor& other) const {
  if (shape_ != other.shape_) return false;
  for (size_t dim = 0; dim < shape_.size(); ++dim) {
    if (shape_[dim] > 1 && strides_[dim] != other.strides_[dim]) return false;
  }
  return true;
}

bool Tensor::same_view(const Tensor& other) const {
  return storage_ == other.storage_ && offset_ == other.offset_ && laid_out_like(other);
}

Tensor Tensor::slice(size_t dim, Range range) const {
  if (range.begin < 0 || range.end > shape_.at(dim)) throw std::logic_error("a slice reaches outside its tensor");
  Tensor part = *this;
  part.offset_ += range.begin * strides_[dim] * element_bytes();
  part.shape_[dim] = range.size();
  return part;
}

Tensor Tensor::viewed_as(Shape shape) const {
  if (element_count(shape) != count()) throw std::logic_error("a view has another number of elements");
  Tensor view = *this;
  view.strides_ = dense_strides(shape, Layout::kRowMajor);
  view.shape_ = std::move(shape);
  return view;
}

Tensor Tensor::rows() const { return viewed_as({count() / shape_.back(), shape_.back()}); }

Tensor Tensor::whole_storage() const {
  Tensor view({static_cast<int64_t>(storage_->bytes) / element_bytes()}, Layout::kRowMajor, type_);
  view.storage_ = storage_;
  return view;
}

Tensor Tensor::as(DataType type) const {
  Tensor view = *this;
  view.type_ = type;
  return view;
}

Tensor Tensor::transposed() const {
  Tensor view = *this;
  std::swap(view.shape_[0], view.shape_[1]);
  std::swap(view.strides_[0], view.strides_[1]);
  return view;
}

Tensor Tensor::moved_to(const Tensor& home) const {
  Tensor view = *this;
  view.storage_ = home.storage_;
  view.offset_ += home.offset_;
  return view;
}

Tensor Tensor::in_copy(const Tensor& original, const Tensor& copy) const {
  Tensor view = as(copy.type_);
  view.offset_ = (offset_ - original.offset_) / element_bytes() * copy.element_bytes();
  return view.moved_to(copy);
}

}  // namespace weft
