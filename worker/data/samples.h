#pragma once

#include <functional>
#include <vector>

#include "common/random.h"
#include "common/tensor/shape.h"

namespace weft {

// A list of samples' numbers. It is cheap to copy, and a long one is computed and not stored.
class Samples {
 public:
  Samples() = default;
  explicit Samples(std::vector<int64_t> list);
  static Samples in(const std::vector<Range>& ranges);
  static Samples below(int64_t count) { return in({{0, count}}); }

  int64_t size() const { return size_; }
  int64_t operator[](int64_t index) const { return at_(index); }
  std::vector<int64_t> list() const;

  Samples part(Range range) const;
  Samples shuffled(const RandomStream& stream) const;
  // A long list keeps its order.
  Samples sorted() const;
  // Cuts the samples into `streams` runs and deals them out in turn, so that each row of a batch goes on from the same
  // row of the batch before.
  Samples in_streams(int64_t streams) const;

 private:
  Samples(int64_t size, std::function<int64_t(int64_t)> at) : size_(size), at_(std::move(at)) {}

  int64_t size_ = 0;
  std::function<int64_t(int64_t)> at_;
};

}  // namespace weft
