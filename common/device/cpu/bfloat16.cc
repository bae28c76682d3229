// Products of factors that are rounded to bfloat16. Weft's own kernels round them as they read them, and oneDNN's take
// copies. Without instructions for it, the copies are fp32 again, which gives the same products.
#include "common/device/cpu/convolution.h"
#include "common/device/cpu/cpu_device.h"
#include "common/device/cpu/kernels.h"
#include "common/device/cpu/parallel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "common/device/cpu/bfloat16.cc"
#include <hwy/foreach_target.h>

#include "common/device/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace weft::cpu::HWY_NAMESPACE {
namespace {

using Halves = hn::Rebind<hwy::bfloat16_t, Floats>;

void narrow_numbers(const float* in, hwy::bfloat16_t* out, Range range) {
  for_each_vector(range,
                  [&](int64_t i, auto lanes) { lanes.store(hn::DemoteTo(Halves(), lanes.load(in + i)), out + i); });
}

void widen_numbers(const hwy::bfloat16_t* in, float* out, Range range) {
  for_each_vector(range,
                  [&](int64_t i, auto lanes) { lanes.store(hn::PromoteTo(Floats(), lanes.load(in + i)), out + i); });
}

void round_numbers(const op::Copy& op, Range range) {
  const float* in = op.in.data();
  if (op.out.type() == DataType::kBFloat16) return narrow_numbers(in, op.out.data<hwy::bfloat16_t>(), range);
  float* out = op.out.data();
  for_each_vector(range, [&](int64_t i, auto lanes) { lanes.store(rounded(lanes.load(in + i)), out + i); });
}

}  // namespace
}  // namespace weft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace weft::cpu {

HWY_EXPORT(round_numbers);
HWY_EXPORT(narrow_numbers);
HWY_EXPORT(widen_numbers);

namespace {

// For factors that the optimiser has not rounded already.
template <class Op>
Kernel with_rounded(const Op& op) {
  Operation rounded = op;
  if (has_bfloat16(rounded)) return onednn::compile(op);
  const std::vector<Tensor*> factors = factors_of(rounded);
  std::array<Kernel, 2> roundings;
  std::array<std::shared_ptr<Storage>, 2> copies;
  std::array<size_t, 3> offsets{};
  for (size_t i = 0; i < 2; ++i) {
    const Tensor copy = Tensor::like(*factors[i]);
    roundings[i] = over_ranges(op::Copy{copy, *factors[i]}, HWY_DYNAMIC_POINTER(round_numbers), copy.count());
    copies[i] = copy.storage();
    offsets[i + 1] = offsets[i] + round_up(static_cast<int64_t>(copy.bytes()), 256);
    *factors[i] = copy;
  }
  const Kernel product = compile(std::get<Op>(rounded));
  const auto launch = [=](std::byte* scratch) {
    for (size_t i = 0; i < 2; ++i) {
      copies[i]->address = scratch + offsets[i];
      roundings[i].launch(nullptr);
    }
    product.launch(scratch + offsets[2]);
  };
  return {launch, offsets[2] + product.scratch_bytes};
}

Kernel convolve_rounded(const auto& op) {
  return fastest_for(op) == Method::kWinograd ? winograd::compile(op, /*rounds=*/true) : with_rounded(op);
}

}  // namespace

bool takes_bfloat16(const Operation& operation) {
  Operation copy = operation;
  const std::vector<Tensor*> factors = factors_of(copy);
  if (factors.empty() || factors.front()->type() != DataType::kBFloat16 || !onednn::multiplies_bfloat16()) return false;
  return std::visit(
      []<class Op>(const Op& op) {
        if constexpr (requires { fastest_for(op); }) return fastest_for(op) == Method::kLibrary;
        // oneDNN may have AMX, which is several times faster than any vectors.
        if constexpr (std::is_same_v<Op, op::Matmul>)
          return !op.update && (!multiplies_pairs() || onednn::has_matrix_units());
        return false;
      },
      operation);
}

Kernel compile_in_bfloat16(const op::Copy& op) {
  if (op.out.type() != DataType::kBFloat16) return compile(op);
  return over_ranges(op, HWY_DYNAMIC_POINTER(round_numbers), op.out.count());
}

Kernel compile_in_bfloat16(const op::Matmul& op) {
  return multiplies_pairs() && !has_bfloat16(op) ? compile_tiled(op, /*rounds=*/true) : with_rounded(op);
}

Kernel compile_in_bfloat16(const op::Convolve& op) { return convolve_rounded(op); }
Kernel compile_in_bfloat16(const op::ConvolveInputGradient& op) { return convolve_rounded(op); }
Kernel compile_in_bfloat16(const op::ConvolveWeightGradient& op) { return convolve_rounded(op); }

void to_bfloat16(std::span<const float> numbers, std::byte* narrow) {
  HWY_DYNAMIC_DISPATCH(narrow_numbers)(numbers.data(), reinterpret_cast<hwy::bfloat16_t*>(narrow),
                                       {0, std::ssize(numbers)});
}

void from_bfloat16(const std::byte* narrow, std::span<float> numbers) {
  HWY_DYNAMIC_DISPATCH(widen_numbers)(reinterpret_cast<const hwy::bfloat16_t*>(narrow), numbers.data(),
                                      {0, std::ssize(numbers)});
}

}  // namespace weft::cpu
#endif
