// The exponential of a vector, within 1 ULP.
//
// x = k ln 2 + r with |r| at most ln 2 / 2, so e^x = 2^k (1 + r + r^2 P(r)), where P is the rest of
// Taylor's series.
#ifndef NPU_OPS_HOST_EXP_H_
#define NPU_OPS_HOST_EXP_H_

#include "npu_ops/host/ln.h"

namespace npu_ops::simd {
inline namespace NPU_OPS_HOST_ISA {

template <typename T, int N>
struct ExpSeries {
  constexpr ExpSeries() : highest_first() {
    double factorial = 1;
    for (int i = 0; i < N; ++i) highest_first[N - 1 - i] = 1 / (factorial *= i + 2);
  }
  T highest_first[N];
};

template <typename V, int N>
NPU_OPS_INLINE V Horner(V x, const float (&highest_first)[N], Lane<V> factor = 1) {
  V sum = Splat(highest_first[0] * factor);
  NPU_OPS_UNROLL
  for (int i = 1; i < N; ++i) sum = MulAdd(sum, x, Splat(highest_first[i] * factor));
  return sum;
}

// With `Loose`, a float32 result is within 2 ULP, from a shorter minimax fit.
template <bool Loose = false, typename V>
NPU_OPS_INLINE V Exp(V x) {
  using T = Lane<V>;
  using Unsigned = Vec<std::make_unsigned_t<Int<T>>>;
  constexpr bool kSingle = sizeof(T) == 4;
  constexpr int kMantissa = kSingle ? 23 : 52, kBias = kSingle ? 127 : 1023;
  // ln 2 is split so that k times its head is exact.
  constexpr T kHead = kSingle ? 0x1.62e4p-1 : 0x1.62e42fefa38p-1;
  constexpr T kTail = kSingle ? 0x1.7f7d1cp-20 : 0x1.ef35793c7673p-45;
  // Past this, the result is zero or infinite.
  constexpr T kLimit = kSingle ? 105 : 750;
  x = Limit<true>(Limit<false>(x, Splat(kLimit)), Splat(-kLimit));

  // Adding this rounds to an integer, and leaves that in the low bits with twice the bias.
  constexpr T kRounder = (kSingle ? 0x1.8p23 : 0x1.8p52) + 2 * kBias;
  const V rounded = MulAdd(x, Splat(T(0x1.71547652b82fep0)), Splat(kRounder));
  const V k = rounded - kRounder;
  const V head = MulAdd(k, Splat(-kHead), x);
  V power;
  if constexpr (kSingle && Loose) {
    constexpr float kFit[] = {
        0x1.6a243ap-10f, 0x1.1239e0p-7f, 0x1.5558f2p-5f, 0x1.555492p-3f, 0x1.fffffcp-2f, 1, 1};
    power = Horner(MulAdd(k, Splat(-kTail), head), kFit);
  } else {
    constexpr ExpSeries<T, kSingle ? 7 : 13> kSeries;
    const V tail = k * -kTail, r = head + tail;
    power = 1 + (head + MulAdd(r * r, Polynomial(r, kSeries.highest_first), tail));
  }
#if defined(NPU_OPS_IS_avx512)
  if constexpr (kSingle) return _mm512_maskz_scalef_ps(0xffff, power, k);
#endif
  // 2^k in two factors, since it may be out of range itself.
  const Unsigned half = (Unsigned)rounded >> 1;
  return power * (V)(half << kMantissa) * (V)(((Unsigned)rounded - half) << kMantissa);
}

inline constexpr bool kHasShortExp = kBytes == 64;

// Within 3 + 1.5 |x| ULP, for a term of a softmax. Rounding the difference that x comes from may
// already have cost the term |x| ULP.
template <typename V>
NPU_OPS_INLINE V ShortExp(V x) {
#if defined(NPU_OPS_IS_avx512)
  // 2^f for f in [0, 1). An infinity's fraction is 0, and scaling takes the floor of its power.
  constexpr float kFit[] = {0x1.e974fap-10f, 0x1.277856p-7f, 0x1.c91ce6p-5f,
                            0x1.ebdb56p-3f,  0x1.62e4bap-1f, 1};
  const V power = x * 0x1.715476p0f;
  const V fraction = _mm512_maskz_reduce_ps(0xffff, power, _MM_FROUND_TO_NEG_INF);
  return _mm512_maskz_scalef_ps(0xffff, Horner(fraction, kFit), power);
#else
  return Exp<true>(x);
#endif
}

}  // namespace NPU_OPS_HOST_ISA
}  // namespace npu_ops::simd

#endif  // NPU_OPS_HOST_EXP_H_
