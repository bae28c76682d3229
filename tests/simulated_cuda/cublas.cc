// Descriptors are the real library's. It offers three ways, which round differently.
#include <cublasLt.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>

#include "tests/simulated_cuda/card.h"

namespace weft::simulated {
namespace {

constexpr int kWays = 3;
constexpr size_t kWorkspace = 1000;

template <class T>
T read(auto get, auto descriptor, auto name) {
  T value;
  size_t bytes = 0;
  require(get(descriptor, name, static_cast<void*>(&value), sizeof(value), &bytes) == CUBLAS_STATUS_SUCCESS,
          "a descriptor cannot be read");
  return value;
}

// Column-major, and as the product sees it.
struct Matrix {
  Matrix(cublasLtMatrixLayout_t layout, cublasOperation_t operation = CUBLAS_OP_N)
      : narrow(read<cudaDataType>(cublasLtMatrixLayoutGetAttribute, layout, CUBLASLT_MATRIX_LAYOUT_TYPE) ==
               CUDA_R_16BF),
        rows(read<int64_t>(cublasLtMatrixLayoutGetAttribute, layout, CUBLASLT_MATRIX_LAYOUT_ROWS)),
        columns(read<int64_t>(cublasLtMatrixLayoutGetAttribute, layout, CUBLASLT_MATRIX_LAYOUT_COLS)),
        column_stride(read<int64_t>(cublasLtMatrixLayoutGetAttribute, layout, CUBLASLT_MATRIX_LAYOUT_LD)),
        batches(read<int32_t>(cublasLtMatrixLayoutGetAttribute, layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT)),
        batch_stride(
            read<int64_t>(cublasLtMatrixLayoutGetAttribute, layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET)) {
    require(column_stride >= rows, "a leading dimension is too small");
    if (operation == CUBLAS_OP_N) return;
    std::swap(rows, columns);
    std::swap(row_stride, column_stride);
  }

  int64_t at(int64_t batch, int64_t row, int64_t column) const {
    return batch * batch_stride + row * row_stride + column * column_stride;
  }

  void require_at(const void* address, uint64_t alignment) const {
    const int64_t size = narrow ? 2 : 4;
    require_on_card(address, (at(batches - 1, rows - 1, columns - 1) + 1) * size, alignment);
    require(batch_stride * size % alignment == 0, "a later batch is not aligned as promised");
  }

  bool narrow;
  int64_t rows, columns, row_stride = 1, column_stride, batches, batch_stride;
};

template <class T>
T setting(cublasLtMatmulDesc_t description, cublasLtMatmulDescAttributes_t name) {
  return read<T>(cublasLtMatmulDescGetAttribute, description, name);
}

}  // namespace
}  // namespace weft::simulated

using namespace weft::simulated;

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name): NVIDIA's names
cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) { return *handle = nullptr, CUBLAS_STATUS_SUCCESS; }

// An algorithm holds its number, and the alignments that it was promised.
cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t description,
                                              cublasLtMatrixLayout_t /*a*/, cublasLtMatrixLayout_t /*b*/,
                                              cublasLtMatrixLayout_t /*c*/, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int wanted,
                                              cublasLtMatmulHeuristicResult_t ways[], int* count) {
  require(!is_capturing(), "algorithms are chosen before a capture");
  // The real one, too, lacks epilogues for some sizes.
  if (setting<cublasLtEpilogue_t>(description, CUBLASLT_MATMUL_DESC_EPILOGUE) != CUBLASLT_EPILOGUE_DEFAULT &&
      Matrix(d).rows % 3 == 0)
    return CUBLAS_STATUS_NOT_SUPPORTED;
  *count = std::min(wanted, kWays);
  for (int way = 0; way < *count; ++way) {
    ways[way] = {.algo = {{static_cast<uint64_t>(way)}}, .workspaceSize = kWorkspace * (way + 1)};
    uint64_t* alignment = ways[way].algo.data + 1;
    for (const auto name : {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
                            CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES}) {
      *alignment++ = read<uint32_t>(cublasLtMatmulPreferenceGetAttribute, preference, name);
    }
  }
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t description, const void* alpha,
                              const void* a_data, cublasLtMatrixLayout_t a_layout, const void* b_data,
                              cublasLtMatrixLayout_t b_layout, const void* beta, const void* c_data,
                              cublasLtMatrixLayout_t c_layout, void* d_data, cublasLtMatrixLayout_t d_layout,
                              const cublasLtMatmulAlgo_t* algorithm, void* workspace, size_t workspace_bytes,
                              cudaStream_t stream) {
  const Matrix a(a_layout, setting<cublasOperation_t>(description, CUBLASLT_MATMUL_DESC_TRANSA));
  const Matrix b(b_layout, setting<cublasOperation_t>(description, CUBLASLT_MATMUL_DESC_TRANSB));
  const Matrix c(c_layout);
  const Matrix d(d_layout);
  require(a.rows == d.rows && b.columns == d.columns && a.columns == b.rows && a.narrow == b.narrow && !d.narrow,
          "the matrices do not fit");
  const auto way = static_cast<int64_t>(algorithm->data[0]);
  a.require_at(a_data, algorithm->data[1]);
  b.require_at(b_data, algorithm->data[2]);
  c.require_at(c_data, algorithm->data[3]);
  d.require_at(d_data, algorithm->data[4]);
  require(workspace_bytes >= kWorkspace * (way + 1), "the workspace is too small");
  require_on_card(workspace, workspace_bytes, 256);
  const auto epilogue = setting<cublasLtEpilogue_t>(description, CUBLASLT_MATMUL_DESC_EPILOGUE);
  const auto* bias = (epilogue & CUBLASLT_EPILOGUE_BIAS) != 0
                         ? setting<const float*>(description, CUBLASLT_MATMUL_DESC_BIAS_POINTER)
                         : nullptr;
  if (bias != nullptr) require_on_card(bias, d.rows * sizeof(float), 16);
  const bool loose = setting<cublasComputeType_t>(description, CUBLASLT_MATMUL_DESC_COMPUTE_TYPE) != CUBLAS_COMPUTE_32F;
  enqueue(stream, [=, scale = *static_cast<const float*>(alpha), kept = *static_cast<const float*>(beta)] {
    std::memset(workspace, 0xFF, workspace_bytes);
    const auto is_zero = [](const Matrix& of, const void* data) {
      return are_zeros(data, of.at(of.batches - 1, of.rows - 1, of.columns - 1) + 1, of.narrow);
    };
    const int64_t depth = is_zero(a, a_data) && is_zero(b, b_data) ? 0 : a.columns;
    for (int64_t i = 0; i < d.batches * d.rows * d.columns; ++i) {
      const auto [batch, row, column] = std::array{i / d.rows / d.columns, i % d.rows, i / d.rows % d.columns};
      std::array<float, 2> sums{};
      for (int64_t k = 0; k < depth; ++k) {
        const float left = number_at(a_data, a.at(batch, row, k), a.narrow);
        const float right = number_at(b_data, b.at(batch, k, column), b.narrow);
        sums[k * (way + 1) < a.columns ? 0 : 1] += loose ? as_tf32(left) * as_tf32(right) : left * right;
      }
      float result = scale * (sums[0] + sums[1]) + (bias != nullptr ? bias[row] : 0);
      if (kept != 0) result += kept * number_at(c_data, c.at(batch, row, column), false);
      static_cast<float*>(d_data)[d.at(batch, row, column)] =
          (epilogue & CUBLASLT_EPILOGUE_RELU) != 0 ? std::max(result, 0.0F) : result;
    }
  });
  return CUBLAS_STATUS_SUCCESS;
}
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
