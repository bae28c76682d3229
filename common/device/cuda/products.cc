#include "common/device/cuda/products.h"

#include <cublasLt.h>
#include <fmt/format.h>

#include <optional>

// cuBLASLt's matrices are column-major, so each of ours is its transpose there, and the factors change places.
namespace weft::cuda {
namespace {

// What NVIDIA recommends for Hopper.
constexpr uint64_t kMostWorkspace = uint64_t{32} << 20;
constexpr int kMostWays = 8;

void check(cublasStatus_t status, const Location& where = Location::current()) {
  if (status != CUBLAS_STATUS_SUCCESS) fail("cuBLASLt", cublasLtGetStatusString(status), where);
}

using Handle = Owner<cublasLtHandle_t, cublasLtDestroy>;
using MatrixLayout = Owner<cublasLtMatrixLayout_t, cublasLtMatrixLayoutDestroy>;
using Description = Owner<cublasLtMatmulDesc_t, cublasLtMatmulDescDestroy>;
using Preference = Owner<cublasLtMatmulPreference_t, cublasLtMatmulPreferenceDestroy>;

// The library checks each attribute's size, so values are given their exact types.
void set(const MatrixLayout& of, cublasLtMatrixLayoutAttribute_t name, auto value) {
  check(cublasLtMatrixLayoutSetAttribute(of.get(), name, &value, sizeof(value)));
}
void set(const Description& of, cublasLtMatmulDescAttributes_t name, auto value) {
  check(cublasLtMatmulDescSetAttribute(of.get(), name, static_cast<const void*>(&value), sizeof(value)));
}
void set(const Preference& of, cublasLtMatmulPreferenceAttributes_t name, auto value) {
  check(cublasLtMatmulPreferenceSetAttribute(of.get(), name, &value, sizeof(value)));
}

// Of every batch.
uint32_t alignment_of(const Matrix& matrix) {
  const auto bits = static_cast<uint32_t>(matrix.place.alignment() | matrix.batch_stride * bytes_in(matrix.place.type));
  return bits & -bits;
}

Matrix addend_of(const Product& product) {
  Matrix addend = product.out;
  if (product.addend.address != nullptr) addend.place = product.addend;
  return addend;
}

MatrixLayout layout_of(const Matrix& matrix, int64_t rows, int64_t columns, int64_t batches) {
  if (matrix.transposed) std::swap(rows, columns);
  cublasLtMatrixLayout_t handle = nullptr;
  check(cublasLtMatrixLayoutCreate(&handle, matrix.place.type == DataType::kBFloat16 ? CUDA_R_16BF : CUDA_R_32F,
                                   columns, rows, matrix.stride));
  MatrixLayout layout(handle);
  set(layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<int32_t>(batches));
  set(layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, matrix.batch_stride);
  return layout;
}

Description describe(const Product& product) {
  cublasLtMatmulDesc_t handle = nullptr;
  check(
      cublasLtMatmulDescCreate(&handle, product.loose ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F, CUDA_R_32F));
  Description description(handle);
  set(description, CUBLASLT_MATMUL_DESC_TRANSA, product.b.transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
  set(description, CUBLASLT_MATMUL_DESC_TRANSB, product.a.transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
  const cublasLtEpilogue_t biased = product.relu ? CUBLASLT_EPILOGUE_RELU_BIAS : CUBLASLT_EPILOGUE_BIAS;
  const cublasLtEpilogue_t plain = product.relu ? CUBLASLT_EPILOGUE_RELU : CUBLASLT_EPILOGUE_DEFAULT;
  set(description, CUBLASLT_MATMUL_DESC_EPILOGUE, product.bias.address != nullptr ? biased : plain);
  // The heuristics look at its alignment.
  set(description, CUBLASLT_MATMUL_DESC_BIAS_POINTER, product.bias.address);
  return description;
}

std::string name_of(const Product& product) {
  const auto matrix = [](const Matrix& of) {
    return fmt::format("{}{}/{}/{}", of.transposed ? "T" : "N", of.stride, of.batch_stride, alignment_of(of));
  };
  return fmt::format("matmul {}x{}x{}x{} {} {} {} {}{}{}{}{}", product.batches, product.rows, product.columns,
                     product.depth, matrix(product.a), matrix(product.b), matrix(product.out),
                     product.a.place.type == DataType::kBFloat16 ? "bf16" : "fp32", product.loose ? " tf32" : "",
                     product.addend.address != nullptr ? fmt::format(" add/{}", product.addend.alignment()) : "",
                     product.bias.address != nullptr ? fmt::format(" bias/{}", product.bias.alignment()) : "",
                     product.relu ? " relu" : "");
}

// A product, as the library knows it.
class Problem {
 public:
  Problem(cublasLtHandle_t handle, const Product& product)
      : handle_(handle),
        description_(describe(product)),
        a_(layout_of(product.a, product.rows, product.depth, product.batches)),
        b_(layout_of(product.b, product.depth, product.columns, product.batches)),
        out_(layout_of(product.out, product.rows, product.columns, product.batches)),
        ways_(kMostWays) {
    cublasLtMatmulPreference_t created = nullptr;
    check(cublasLtMatmulPreferenceCreate(&created));
    const Preference preference(created);
    set(preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kMostWorkspace);
    // Parts of a split depth are then added in a fixed order, and in fp32.
    set(preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
    set(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment_of(product.b));
    set(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment_of(product.a));
    set(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignment_of(addend_of(product)));
    set(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignment_of(product.out));
    int count = 0;
    const cublasStatus_t status =
        cublasLtMatmulAlgoGetHeuristic(handle, description_.get(), b_.get(), a_.get(), out_.get(), out_.get(),
                                       preference.get(), kMostWays, ways_.data(), &count);
    if (status != CUBLAS_STATUS_NOT_SUPPORTED) check(status);
    ways_.resize(status == CUBLAS_STATUS_SUCCESS ? count : 0);
  }

  size_t ways() const { return ways_.size(); }
  size_t workspace_bytes(size_t way) const { return ways_[way].workspaceSize; }

  void launch(size_t way, const Product& product, void* workspace, cudaStream_t stream) const {
    const float one = 1;
    const float kept = product.addend.address != nullptr ? 1 : 0;
    set(description_, CUBLASLT_MATMUL_DESC_BIAS_POINTER, product.bias.address);
    check(cublasLtMatmul(handle_, description_.get(), &one, product.b.place.address, b_.get(), product.a.place.address,
                         a_.get(), &kept, addend_of(product).place.address, out_.get(), product.out.place.address,
                         out_.get(), &ways_[way].algo, workspace, workspace_bytes(way), stream));
  }

  std::optional<size_t> chosen;

 private:
  cublasLtHandle_t handle_;
  Description description_;
  MatrixLayout a_, b_, out_;
  std::vector<cublasLtMatmulHeuristicResult_t> ways_;
};

Product with_stand_ins(Product product, const Tuner::StandIn& stand_in) {
  const auto replace = [&](Place& place, const Matrix& like, int64_t rows, int64_t columns) {
    if (place.address == nullptr) return;
    place.address =
        stand_in(place, (product.batches - 1) * like.batch_stride + (like.transposed ? columns : rows) * like.stride);
  };
  replace(product.a.place, product.a, product.rows, product.depth);
  replace(product.b.place, product.b, product.depth, product.columns);
  for (Place* place : {&product.out.place, &product.addend})
    replace(*place, product.out, product.rows, product.columns);
  replace(product.bias, product.out, 1, product.columns);
  return product;
}

}  // namespace

struct Products::Library {
  Problem& problem(const Product& product) {
    return problems.try_emplace(name_of(product), handle.get(), product).first->second;
  }

  Tuner& tuner;
  Handle handle;
  std::map<std::string, Problem> problems;
};

Products::Products(Tuner& tuner) {
  cublasLtHandle_t handle = nullptr;
  check(cublasLtCreate(&handle));
  library_ = std::make_unique<Library>(tuner, Handle(handle));
}

Products::~Products() = default;

bool Products::offers(const Product& product) { return library_->problem(product).ways() > 0; }

void Products::multiply(Launcher& launcher, const Product& product) {
  Problem& problem = library_->problem(product);
  if (problem.ways() == 0) fail("cuBLASLt", "it has no algorithm for " + name_of(product), Location::current());
  if (!problem.chosen) {
    const double products =
        static_cast<double>(product.batches * product.rows) * static_cast<double>(product.columns * product.depth);
    problem.chosen =
        library_->tuner.choose(name_of(product), products, problem.ways(), [&](const Tuner::StandIn& stand_in) {
          return [&, trial = with_stand_ins(product, stand_in),
                  workspace = stand_in({}, kMostWorkspace / sizeof(float))](size_t way) {
            problem.launch(way, trial, workspace, launcher.stream);
          };
        });
  }
  void* workspace = launcher.lend(problem.workspace_bytes(*problem.chosen));
  if (!launcher.rehearses) problem.launch(*problem.chosen, product, workspace, launcher.stream);
}

std::string Products::version() {
  const size_t number = cublasLtGetVersion();
  return fmt::format("cuBLASLt {}.{}.{}", number / 10000, number / 100 % 100, number % 100);
}

}  // namespace weft::cuda
