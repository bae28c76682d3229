// Products of factors that are rounded to bfloat16. oneDNN multiplies them where the processor can. Elsewhere they are
// widened again for the fp32 kernels, which gives the same products.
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
  for_each_vector(range, [&](int64_t i, auto lanes) {
    lanes.store(hn::PromoteTo(Floats(), hn::DemoteTo(Halves(), lanes.load(in + i))), out + i);
  });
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

template <class Op>
Kernel with_rounded(Op op, std::array<Tensor Op::*, 2> factors, bool narrow) {
  std::array<Kernel, 2> roundings;
  std::array<std::shared_ptr<Storage>, 2> copies;
  std::array<size_t, 3> offsets{};
  for (size_t i = 0; i < 2; ++i) {
    Tensor& factor = op.*factors[i];
    const Tensor copy = Tensor::like(factor, narrow ? DataType::kBFloat16 : DataType::kFloat32);
    roundings[i] = over_ranges(op::Copy{copy, factor}, HWY_DYNAMIC_POINTER(round_numbers), copy.count());
    copies[i] = copy.storage();
    offsets[i + 1] = offsets[i] + round_up(static_cast<int64_t>(copy.bytes()) / (narrow ? 2 : 1), 256);
    factor = copy;
  }
  const Kernel product = narrow ? onednn::compile(op) : compile(op);
  const auto launch = [=](std::byte* scratch) {
    for (size_t i = 0; i < 2; ++i) {
      copies[i]->address = scratch + offsets[i];
      roundings[i].launch(nullptr);
    }
    product.launch(scratch + offsets[2]);
  };
  return {launch, offsets[2] + product.scratch_bytes};
}

}  // namespace

Kernel compile_in_bfloat16(const op::Matmul& op) {
  return with_rounded(op, {&op::Matmul::a, &op::Matmul::b}, !op.update && onednn::multiplies_bfloat16());
}

Kernel compile_in_bfloat16(const op::Convolve& op) {
  return with_rounded(op, {&op::Convolve::in, &op::Convolve::weight}, onednn::multiplies_bfloat16());
}

Kernel compile_in_bfloat16(const op::ConvolveInputGradient& op) {
  using Op = op::ConvolveInputGradient;
  return with_rounded(op, {&Op::gradient, &Op::weight}, onednn::multiplies_bfloat16());
}

Kernel compile_in_bfloat16(const op::ConvolveWeightGradient& op) {
  using Op = op::ConvolveWeightGradient;
  return with_rounded(op, {&Op::gradient, &Op::in}, onednn::multiplies_bfloat16());
}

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
