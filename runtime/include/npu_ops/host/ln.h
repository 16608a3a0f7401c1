// The natural logarithm of a vector, within 1 ULP.
//
// x = 2^k (1 + f) with 1 + f between sqrt(1/2) and sqrt(2), so ln x = k ln 2 + f + a small
// correction. The polynomials are minimax fits of that correction's relative error.
#ifndef NPU_OPS_HOST_LN_H_
#define NPU_OPS_HOST_LN_H_

#include "npu_ops/host/simd.h"

namespace npu_ops::simd {
inline namespace NPU_OPS_HOST_ISA {

// Two terms a step, which halves the chain of dependent instructions.
template <typename T, int N>
NPU_OPS_INLINE Vec<T> Polynomial(Vec<T> x, const T (&highest_first)[N]) {
  static_assert(N % 2 == 1);
  Vec<T> sum = Splat(highest_first[0]);
  NPU_OPS_UNROLL
  for (int i = 1; i < N; i += 2) {
    sum = MulAdd(sum, x * x, MulAdd(Splat(highest_first[i]), x, Splat(highest_first[i + 1])));
  }
  return sum;
}

// ln(x 2^shift) for positive normal x. ln 2 is split so that k times its head is exact.
NPU_OPS_INLINE Vec<float> LnOfNormal(Vec<float> x, Vec<float> shift) {
  constexpr float kFit[] = {-0x1.38b642p-4f, 0x1.055bf8p-3f,  -0x1.0d8560p-3f,
                            0x1.22da0cp-3f,  -0x1.547240p-3f, 0x1.99a008p-3f,
                            -0x1.000228p-2f, 0x1.555554p-2f,  -0.5f};
  const Vec<uint32_t> exponent = ((Vec<uint32_t>)x - 0x3f3504f3) & 0xff800000;
  const Vec<float> f = (Vec<float>)((Vec<uint32_t>)x - exponent) - 1;
  // This is k 2^23, and the constants undo that, which saves a shift.
  const Vec<float> k = __builtin_convertvector((Register)exponent, Vec<float>) + shift * 0x1p23f;
  const Vec<float> small = MulAdd(f * f, Polynomial(f, kFit), k * 0x1.7f7d1cp-43f);
  return MulAdd(k, Splat(0x1.62e4p-24f), small + f);
}

// Here ln(1 + f) = 2 atanh(s) with s = f / (2 + f), whose series is short enough for 53 bits.
NPU_OPS_INLINE Vec<double> LnOfNormal(Vec<double> x, Vec<double> shift) {
  constexpr double kFit[] = {0x1.2f057d1c8dc49p-3, 0x1.39a1b84b0cf37p-3, 0x1.74663eff47593p-3,
                             0x1.c71c5208f3aefp-3, 0x1.24924941f19f2p-2, 0x1.999999997fdafp-2,
                             0x1.5555555555592p-1};
  constexpr uint64_t kOne = 0x3ff0000000000000, kRootOfHalf = 0x3fe6a09e667f3bcd;
  const Vec<uint64_t> biased = ((Vec<uint64_t>)x + (kOne - kRootOfHalf)) >> 52;
  const Vec<double> f = (Vec<double>)((Vec<uint64_t>)x - (biased << 52) + kOne) - 1;
  // An integer placed in the mantissa of 2^52 needs no conversion, which AVX2 lacks.
  const Vec<double> k = (Vec<double>)(biased | 0x4330000000000000) - (0x1p52 + 1023) + shift;
  const Vec<double> s = f / (f + 2), z = s * s, half_square = 0.5 * f * f;
  const Vec<double> series = MulAdd(z, Polynomial(z, kFit), half_square);
  const Vec<double> small = MulAdd(s, series, k * 0x1.ef35793c7673p-45) - half_square;
  return MulAdd(k, Splat(0x1.62e42fefa38p-1), small + f);
}

// A cheap test that LnOfNormal will do: whether all lanes are positive, with an exponent in the
// middle half of the range.
template <typename T>
NPU_OPS_INLINE bool AreModerate(const Register* registers, int count) {
  using Unsigned = std::make_unsigned_t<Int<T>>;
  constexpr Unsigned kQuarter = Unsigned{1} << (8 * sizeof(T) - 3);
  Vec<Unsigned> offsets = {};
  NPU_OPS_UNROLL
  for (int i = 0; i < count; ++i) offsets |= (Vec<Unsigned>)registers[i] - kQuarter;
  return !Overlap((Register)offsets, (Register)Splat<Unsigned>(6 * kQuarter));
}

template <typename V>
NPU_OPS_INLINE V LnOfNormal(V x) {
  return LnOfNormal(x, -V{});  // adding -0 compiles to nothing
}

template <typename V>
NPU_OPS_INLINE V Ln(V x) {
  using T = Lane<V>;
  constexpr T kInfinity = __builtin_inf();
  constexpr T kSmallestNormal = sizeof(T) == 4 ? 0x1p-126 : 0x1p-1022;
  const auto subnormal = x < kSmallestNormal;
  V result = LnOfNormal(subnormal ? x * T{0x1p64} : x, subnormal ? Splat(T{-64}) : -V{});
  result = x < kInfinity ? result : x;
  result = x == 0 ? Splat(-kInfinity) : result;
  return x < 0 ? Splat(T{__builtin_nanf("")}) : result;
}

}  // namespace NPU_OPS_HOST_ISA
}  // namespace npu_ops::simd

#endif  // NPU_OPS_HOST_LN_H_
