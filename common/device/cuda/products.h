#pragma once

#include "common/device/cuda/tuner.h"

namespace weft::cuda {

// Row-major, with `stride` between rows or, if transposed, between columns.
struct Matrix {
  Place place;
  int64_t stride;
  bool transposed = false;
  int64_t batch_stride = 0;

  Matrix turned() const { return {place, stride, !transposed, batch_stride}; }
};

// out = relu?(a b + addend + bias), for each of the batches.
struct Product {
  int64_t rows, columns, depth;
  Matrix a, b, out;
  int64_t batches = 1;
  // Laid out like `out`, which it may be.
  Place addend, bias;
  bool relu = false;
  // Whether fp32 factors may be cut to TF32's ten bits.
  bool loose = false;
};

// Matrix products, by cuBLASLt.
class Products {
 public:
  explicit Products(Tuner& tuner);
  ~Products();

  // Whether the library has a way. It always has one for a product without bias and ReLU.
  bool offers(const Product& product);
  void multiply(Launcher& launcher, const Product& product);

  static std::string version();

 private:
  struct Library;
  std::unique_ptr<Library> library_;
};

}  // namespace weft::cuda
