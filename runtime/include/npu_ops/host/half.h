// Vector conversions between float32 and the 16-bit formats, rounding to nearest even.
#ifndef NPU_OPS_HOST_HALF_H_
#define NPU_OPS_HOST_HALF_H_

#include "npu_ops/dtype.h"
#include "npu_ops/host/simd.h"

namespace npu_ops::simd {
inline namespace NPU_OPS_HOST_ISA {

using Words = Vec<uint32_t>;

// Each 16-bit value goes to the top half of a lane.
NPU_OPS_INLINE Words LoadUpperHalves(const void* from) {
#if defined(NPU_OPS_IS_avx512)
  const auto order = (__m512i)(LaneNumbers<int32_t>() << 16);
  return (Words)_mm512_maskz_permutexvar_epi16(0xaaaaaaaa, order,
                                               _mm512_castsi256_si512(Load<__m256i>(from)));
#elif defined(NPU_OPS_IS_avx2)
  const auto order = (__m256i)(LaneNumbers<int32_t>() * 0x02020000 + 0x01008080);
  return (Words)_mm256_shuffle_epi8(_mm256_broadcastsi128_si256(Load<__m128i>(from)), order);
#elif defined(__SSE2__)
  return (Words)_mm_unpacklo_epi16(__m128i{}, __m128i{Load<int64_t>(from)});
#else
  return __builtin_convertvector((Load<Vec<uint16_t, kBytes / 2> >(from)), Words) << 16;
#endif
}

NPU_OPS_INLINE bool HasNan(Vec<float> a, Vec<float> b) {
#if defined(NPU_OPS_IS_avx512)
  const __mmask16 marks = _mm512_cmp_ps_mask(a, b, _CMP_UNORD_Q);
  return !_kortestz_mask16_u8(marks, marks);
#elif defined(NPU_OPS_IS_avx2)
  return _mm256_movemask_ps(_mm256_cmp_ps(a, b, _CMP_UNORD_Q)) != 0;
#else
  return Overlap((a != a) | (b != b), ~Register{});
#endif
}

// Rounding would turn some NaNs into numbers.
NPU_OPS_INLINE void ClearNanTails(Vec<float>& a, Vec<float>& b) {
  if (__builtin_expect(HasNan(a, b), 0)) {
    const auto nan = (Vec<float>)Splat(0xffff0000);
    a = a != a ? nan : a;
    b = b != b ? nan : b;
  }
}

// Each 16-bit lane of `kept` is the upper half of a float32, and that of `dropped` the lower.
NPU_OPS_INLINE Register RoundUpperHalves(Words kept, Words dropped) {
  using Shorts = Vec<uint16_t>;
  const Shorts one = Constant<uint16_t>(1);
  // The lowest kept bit breaks a tie.
  const auto rest = (Shorts)(dropped | (kept & (Words)one));
#if defined(NPU_OPS_IS_avx2)
  // AVX2 has no unsigned comparison, but has a subtraction that stops at 0.
  const __m256i excess = _mm256_subs_epu16((__m256i)rest, (__m256i)Constant<uint16_t>(0x8000));
  return (Register)((Shorts)kept + (Shorts)_mm256_min_epu16(excess, (__m256i)one));
#else
  return (Register)(rest > Constant<uint16_t>(0x8000) ? (Shorts)kept + one : (Shorts)kept);
#endif
}

NPU_OPS_INLINE Register NarrowToBfloat16(Vec<float> low, Vec<float> high) {
  ClearNanTails(low, high);
#if defined(NPU_OPS_IS_avx2)
  // In each 128 bits, the four upper halves and then the four lower ones.
  const Vec<uint64_t> order = {0x0f0e0b0a07060302, 0x0d0c090805040100, 0x0f0e0b0a07060302,
                               0x0d0c090805040100};
  const __m256i a = _mm256_shuffle_epi8((__m256i)low, (__m256i)order);
  const __m256i b = _mm256_shuffle_epi8((__m256i)high, (__m256i)order);
  const Register rounded =
      RoundUpperHalves((Words)_mm256_unpacklo_epi64(a, b), (Words)_mm256_unpackhi_epi64(a, b));
  return (Register)_mm256_permute4x64_epi64((__m256i)rounded, 0xd8);
#else
  const auto a = (Vec<int16_t>)low, b = (Vec<int16_t>)high, even = 2 * LaneNumbers<int16_t>();
  return RoundUpperHalves((Words)Shuffle(a, b, even + 1), (Words)Shuffle(a, b, even));
#endif
}

// The nearest bfloat16, as a float32.
NPU_OPS_INLINE Vec<float> RoundToBfloat16(Vec<float> x) {
  const auto bits = (Words)x;
#if defined(NPU_OPS_IS_avx512)
  const Words raised =
      (bits & Constant(0x10000u)) != 0 ? bits + Constant(0x8000u) : bits + Constant(0x7fffu);
  const __mmask16 numbers = _mm512_cmp_ps_mask(x, x, _CMP_ORD_Q);
  return _mm512_mask_and_ps(x, numbers, (Vec<float>)raised, (Vec<float>)Constant(0xffff0000));
#else
  // A NaN becomes the one with every bit set.
  const Words raised = bits + Constant(0x7fffu) + (bits << 15 >> 31);
  return (Vec<float>)((raised & Constant(0xffff0000)) | (Words)(x != x));
#endif
}

NPU_OPS_INLINE Words RoundToFloat16(Vec<float> value) {
  const Words magnitude = (Words)value & 0x7fffffff;
  // Adding 0.5 leaves a subnormal's rounded digits at the bottom of the sum.
  const Words subnormal = (Words)((Vec<float>)magnitude + 0.5f) - 0x3f000000;
  const Words normal = (magnitude - (112 << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
  Words bits = (Register)magnitude < 113 << 23 ? subnormal : normal;
  bits = (Register)magnitude >= 143 << 23 ? Splat(0x7c00u) : bits;
  bits = value != value ? Splat(0x7e00u) : bits;
  return bits | ((Words)value >> 16 & 0x8000);
}

// Reads one vector's worth of 16-bit values.
template <NpuOpsDType Format>
NPU_OPS_INLINE Vec<float> Widen(const void* from) {
  if constexpr (Format == NPU_OPS_BFLOAT16) return (Vec<float>)LoadUpperHalves(from);
#if defined(NPU_OPS_IS_avx512)
  return _mm512_maskz_cvtph_ps(0xffff, Load<__m256i>(from));
#elif defined(NPU_OPS_IS_avx2)
  return _mm256_cvtph_ps(Load<__m128i>(from));
#elif defined(NPU_OPS_IS_neon)
  return vcvt_f32_f16(Load<float16x4_t>(from));
#else
  const Words bits = LoadUpperHalves(from) >> 16;
  const auto magnitude = (Register)(bits & 0x7fff);
  const Vec<float> subnormal = __builtin_convertvector(magnitude, Vec<float>) * 0x1p-24f;
  Register wide = (magnitude << 13) + (112 << 23);
  wide = magnitude >= 0x7c00 ? wide | 0x7f800000 : wide;
  wide = magnitude < 0x400 ? (Register)subnormal : wide;
  return (Vec<float>)((Words)wide | (bits & 0x8000) << 16);
#endif
}

// Two vectors become one register of 16-bit values.
template <NpuOpsDType Format>
NPU_OPS_INLINE Register Narrow(Vec<float> low, Vec<float> high) {
  if constexpr (Format == NPU_OPS_BFLOAT16) return NarrowToBfloat16(low, high);
#if defined(NPU_OPS_IS_avx512)
  const __m512i lower = _mm512_castsi256_si512(_mm512_maskz_cvtps_ph(0xffff, low, 0));
  return (Register)_mm512_maskz_inserti64x4(0xff, lower, _mm512_maskz_cvtps_ph(0xffff, high, 0), 1);
#elif defined(NPU_OPS_IS_avx2)
  return (Register)_mm256_set_m128i(_mm256_cvtps_ph(high, 0), _mm256_cvtps_ph(low, 0));
#elif defined(NPU_OPS_IS_neon)
  return (Register)vcvt_high_f16_f32(vcvt_f16_f32(low), high);
#else
  const auto a = (Vec<uint16_t>)RoundToFloat16(low), b = (Vec<uint16_t>)RoundToFloat16(high);
  return (Register)Vec<uint16_t>{a[0], a[2], a[4], a[6], b[0], b[2], b[4], b[6]};
#endif
}

}  // namespace NPU_OPS_HOST_ISA
}  // namespace npu_ops::simd

#endif  // NPU_OPS_HOST_HALF_H_
