// Short forms of the exponential, the logarithm and the reciprocal of a float vector, for
// npu_ops/functions/coarse.h. The polynomials are minimax fits of the relative error.
#ifndef NPU_OPS_HOST_SHORT_FORMS_H_
#define NPU_OPS_HOST_SHORT_FORMS_H_

#include "npu_ops/host/exp.h"

namespace npu_ops::simd {
inline namespace NPU_OPS_HOST_ISA {

// For |x| below 2^22.
NPU_OPS_INLINE Vec<float> FloorOfModerate(Vec<float> x) {
#if defined(NPU_OPS_IS_avx2)
  return _mm256_floor_ps(x);
#elif defined(__aarch64__)
  return vrndmq_f32(x);
#else
  const Vec<float> nearest = (x + 0x1.8p23f) - 0x1.8p23f;
  return nearest > x ? nearest - 1 : nearest;
#endif
}

// 2^x, to 18 bits. Without AVX-512 the power of two is built from bits, and one such factor cannot
// span all results. So each end of the range that the caller can do without saves instructions.
// Unless `Overflows`, x must be below 64. Unless `KeepsSubnormals`, such a result may be 0.
template <bool Overflows, bool KeepsSubnormals>
NPU_OPS_INLINE Vec<float> ShortExp2(Vec<float> x) {
  constexpr float kFit[] = {0.013426801f, 0.052242283f, 0.2412803f, 0.69304484f, 1.0f};
#if defined(NPU_OPS_IS_avx512)
  const Vec<float> fraction =
      _mm512_maskz_reduce_ps(0xffff, x, _MM_FROUND_FLOOR | _MM_FROUND_NO_EXC);
  return _mm512_maskz_scalef_ps(0xffff, Horner(fraction, kFit), x);
#else
  using Unsigned = Vec<uint32_t>;
  constexpr bool kTwoFactors = Overflows && KeepsSubnormals;
  // The polynomial is scaled down by 2^kShift, and the power of two up.
  constexpr int kShift = Overflows ? 0 : 64, kBias = kTwoFactors ? 254 : 127 + kShift;
  if (Overflows) x = Limit<false>(x, Splat(128.0f));
  x = Limit<true>(x, Splat(float{-kBias}));
  const Vec<float> whole = FloorOfModerate(x);
  const Vec<float> power = Horner(x - whole, kFit, Overflows ? 1 : 0x1p-64f);
  const Unsigned biased = (Unsigned)(whole + (0x1.8p23f + kBias));
  if (!kTwoFactors) return power * (Vec<float>)(biased << 23);
  const Unsigned half = biased >> 1;
  return power * (Vec<float>)(half << 23) * (Vec<float>)((biased - half) << 23);
#endif
}

// ln(mantissa 2^exponent) to 19 bits, for a mantissa from 3/4 to 3/2.
NPU_OPS_INLINE Vec<float> ShortLnOfParts(Vec<float> mantissa, Vec<float> exponent) {
  constexpr float kFit[] = {0.08324465f, -0.16764878f, 0.20626342f, -0.25059304f,
                            0.33318737f, -0.49998915f, 1.0f};
  const Vec<float> f = mantissa - 1;
  return MulAdd(f, Horner(f, kFit), exponent * 0.6931472f);
}

// ln(x 2^shift) for positive normal x.
NPU_OPS_INLINE Vec<float> ShortLnOfNormal(Vec<float> x, Vec<float> shift) {
  const Register exponent = (Register)((Vec<uint32_t>)x - 0x3f400000) >> 23;
  const auto mantissa = (Vec<float>)((Vec<uint32_t>)x - ((Vec<uint32_t>)exponent << 23));
  return ShortLnOfParts(mantissa, __builtin_convertvector(exponent, Vec<float>) + shift);
}

// Of a whole tensor, so that one test serves all of its registers.
NPU_OPS_INLINE void ShortLn(Register* dst, const Register* source, int count) {
#if defined(NPU_OPS_IS_avx512)
  NPU_OPS_UNROLL
  for (int i = 0; i < count; ++i) {
    const auto x = (Vec<float>)source[i];
    const Vec<float> mantissa =
        _mm512_maskz_getmant_ps(0xffff, x, _MM_MANT_NORM_p75_1p5, _MM_MANT_SIGN_nan);
    const Vec<float> exponent =
        _mm512_maskz_getexp_ps(0xffff, x) - _mm512_maskz_getexp_ps(0xffff, mantissa);
    dst[i] = (Register)ShortLnOfParts(mantissa, exponent);
  }
#else
  constexpr Vec<float> kNoShift = -Vec<float>{};  // adding -0 compiles to nothing
  if (__builtin_expect(AreModerate<float>(source, count), 1)) {
    NPU_OPS_UNROLL
    for (int i = 0; i < count; ++i) {
      dst[i] = (Register)ShortLnOfNormal((Vec<float>)source[i], kNoShift);
    }
    return;
  }
  NPU_OPS_UNROLL
  for (int i = 0; i < count; ++i) {
    const auto x = (Vec<float>)source[i];
    const auto subnormal = x < 0x1p-126f;
    const Vec<float> ordinary =
        ShortLnOfNormal(subnormal ? x * 0x1p64f : x, subnormal ? Splat(-64.0f) : kNoShift);
    const Vec<float> edge = x == 0  ? Splat(-__builtin_inff())
                            : x < 0 ? Splat(__builtin_nanf(""))
                                    : x;
    dst[i] = (Register)((x > 0) & (x < __builtin_inff()) ? ordinary : edge);
  }
#endif
}

}  // namespace NPU_OPS_HOST_ISA
}  // namespace npu_ops::simd

#endif  // NPU_OPS_HOST_SHORT_FORMS_H_
