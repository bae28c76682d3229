// The transforms of Winograd's convolution, on vectors of channels. Included once for each Highway target.
//
// Along one axis, m outputs of an r-tap kernel g over 6 = m + r - 1 inputs d are
//   collect<m>(scale * evaluate<r>(g) * spread(d))
// with 6 multiplications in place of m * r. evaluate takes a polynomial's values at 0, +a, -a, +b, -b and infinity, and
// collect is its transpose. In two dimensions, each is applied to the rows and then to the columns.
#if defined(WEFT_CPU_WINOGRAD_TRANSFORMS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef WEFT_CPU_WINOGRAD_TRANSFORMS_INL_H
#undef WEFT_CPU_WINOGRAD_TRANSFORMS_INL_H
#else
#define WEFT_CPU_WINOGRAD_TRANSFORMS_INL_H
#endif

#include "common/device/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace weft::cpu::HWY_NAMESPACE {

// Nearly each other's inverse, which rounds less than the customary 1 and 2; their products are exact in fp32.
constexpr float kA = 0.625F;
constexpr float kB = 1.5F;
constexpr float kAA = kA * kA;
constexpr float kBB = kB * kB;

constexpr float power(float base, int exponent) { return exponent == 0 ? 1 : base * power(base, exponent - 1); }

// The denominators of Lagrange's interpolation, in two dimensions.
HWY_INLINE V point_scale(int row, int column) {
  constexpr double kAtA = 2 * kAA * (kAA - kBB);
  constexpr double kAtB = 2 * kBB * (kBB - kAA);
  constexpr std::array<double, 6> kDenominators{kAA * kBB, kAtA, kAtA, kAtB, kAtB, 1};
  return splat(static_cast<float>(1 / (kDenominators[row] * kDenominators[column])));
}

struct Spread {
  static constexpr int kIn = 6, kOut = 6;
  static HWY_INLINE void apply(const V* d, V* out) {
    const V even_a = d[4] - splat(kBB) * d[2];
    const V odd_a = d[3] - splat(kBB) * d[1];
    const V even_b = d[4] - splat(kAA) * d[2];
    const V odd_b = d[3] - splat(kAA) * d[1];
    out[0] = d[4] - splat(kAA + kBB) * d[2] + splat(kAA * kBB) * d[0];
    out[1] = even_a + splat(kA) * odd_a;
    out[2] = even_a - splat(kA) * odd_a;
    out[3] = even_b + splat(kB) * odd_b;
    out[4] = even_b - splat(kB) * odd_b;
    out[5] = d[5] - splat(kAA + kBB) * d[3] + splat(kAA * kBB) * d[1];
  }
};

template <int kTerms>
struct Evaluate {
  static constexpr int kIn = kTerms, kOut = 6;
  static HWY_INLINE void apply(const V* x, V* out) {
    out[0] = x[0];
    at_pair(x, kA, out + 1);
    at_pair(x, kB, out + 3);
    out[5] = x[kTerms - 1];
  }

  static HWY_INLINE void at_pair(const V* x, float point, V* out) {
    V parts[2] = {x[0], x[1]};
#pragma GCC unroll 4
    for (int i = 2; i < kTerms; ++i) parts[i % 2] += splat(power(point, i - i % 2)) * x[i];
    out[0] = parts[0] + splat(point) * parts[1];
    out[1] = parts[0] - splat(point) * parts[1];
  }
};

template <int kTerms>
struct Collect {
  static constexpr int kIn = 6, kOut = kTerms;
  static HWY_INLINE void apply(const V* m, V* out) {
    const V at_a[2] = {m[1] + m[2], m[1] - m[2]};
    const V at_b[2] = {m[3] + m[4], m[3] - m[4]};
#pragma GCC unroll 5
    for (int i = 0; i < kTerms; ++i) out[i] = splat(power(kA, i)) * at_a[i % 2] + splat(power(kB, i)) * at_b[i % 2];
    out[0] += m[0];
    out[kTerms - 1] += m[5];
  }
};

// Transforms the square that read(row, column) gives, and hands the result to write(row, column, value).
template <class Transform, class Read, class Write>
HWY_INLINE void transform_square(const Read& read, const Write& write) {
  constexpr int kIn = Transform::kIn;
  constexpr int kOut = Transform::kOut;
  V halfway[kIn][kOut];
  V line[kIn];
#pragma GCC unroll 6
  for (int row = 0; row < kIn; ++row) {
#pragma GCC unroll 6
    for (int column = 0; column < kIn; ++column) line[column] = read(row, column);
    Transform::apply(line, halfway[row]);
  }
#pragma GCC unroll 6
  for (int column = 0; column < kOut; ++column) {
    V result[kOut];
#pragma GCC unroll 6
    for (int row = 0; row < kIn; ++row) line[row] = halfway[row][column];
    Transform::apply(line, result);
#pragma GCC unroll 6
    for (int row = 0; row < kOut; ++row) write(row, column, result[row]);
  }
}

}  // namespace weft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
