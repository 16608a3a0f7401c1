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
  const Words order = Words{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15} << 16;
  return (Words)_mm512_maskz_permutexvar_epi16(0xaaaaaaaa, (__m512i)order,
                                               _mm512_castsi256_si512(Load<__m256i>(from)));
#elif defined(NPU_OPS_IS_avx2)
  // A byte of 0x80 gives zero. The broadcast is only a load, so this is one vector operation.
  const Words order = {0x01008080, 0x03028080, 0x05048080, 0x07068080,
                       0x09088080, 0x0b0a8080, 0x0d0c8080, 0x0f0e8080};
  return (Words)_mm256_shuffle_epi8(_mm256_broadcastsi128_si256(Load<__m128i>(from)),
                                    (__m256i)order);
#else
  return __builtin_convertvector((Load<Vec<uint16_t, kBytes / 2> >(from)), Words) << 16;
#endif
}

// Packs lanes that are below 2^16.
NPU_OPS_INLINE Register PackHalfWords(Words low, Words high) {
#if defined(NPU_OPS_IS_avx512)
  return (Register)_mm512_maskz_permutexvar_epi64(0xff, _mm512_set_epi64(7, 5, 3, 1, 6, 4, 2, 0),
                                                  _mm512_packus_epi32((__m512i)low, (__m512i)high));
#elif defined(NPU_OPS_IS_avx2)
  return (Register)_mm256_permute4x64_epi64(_mm256_packus_epi32((__m256i)low, (__m256i)high), 0xd8);
#else
  const auto a = (Vec<uint16_t>)low, b = (Vec<uint16_t>)high;
  return (Register)Vec<uint16_t>{a[0], a[2], a[4], a[6], b[0], b[2], b[4], b[6]};
#endif
}

NPU_OPS_INLINE Register NarrowToBfloat16(Vec<float> low, Vec<float> high) {
  // Without NaNs, both vectors can be rounded at once in 16-bit lanes.
#if defined(NPU_OPS_IS_avx512)
  if (__builtin_expect(_mm512_cmp_ps_mask(low, high, _CMP_UNORD_Q) == 0, 1)) {
    const auto join = [](Words top, Words bottom) __attribute__((always_inline)) {
      return (Vec<uint16_t>)_mm512_mask_blend_epi16(0xaaaaaaaa, (__m512i)bottom, (__m512i)top);
    };
    const auto kept = join((Words)high, (Words)low >> 16);
    const auto dropped = join((Words)high << 16, (Words)low);
    const auto average = _mm512_avg_epu16((__m512i)dropped, (__m512i)((kept & 1) | 0x7ffe));
    constexpr Vec<uint16_t> kApart = {0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30,
                                      1, 3, 5, 7, 9, 11, 13, 15, 17, 19, 21, 23, 25, 27, 29, 31};
    return (Register)_mm512_maskz_permutexvar_epi16(
        ~0u, (__m512i)kApart, (__m512i)(kept + ((Vec<uint16_t>)average >> 15)));
  }
#elif defined(NPU_OPS_IS_avx2)
  if (__builtin_expect(_mm256_movemask_ps(_mm256_cmp_ps(low, high, _CMP_UNORD_Q)) == 0, 1)) {
    const auto split = (__m256i)Words{0x07060302, 0x0f0e0b0a, 0x05040100, 0x0d0c0908,
                                      0x07060302, 0x0f0e0b0a, 0x05040100, 0x0d0c0908};
    const __m256i a = _mm256_shuffle_epi8((__m256i)low, split);
    const __m256i b = _mm256_shuffle_epi8((__m256i)high, split);
    const auto kept = (Vec<uint16_t>)_mm256_unpacklo_epi64(a, b);
    // The average's top bit is the carry out of dropped + 0x7fff + the lowest kept bit.
    const __m256i average =
        _mm256_avg_epu16(_mm256_unpackhi_epi64(a, b), (__m256i)((kept & 1) | 0x7ffe));
    return (Register)_mm256_permute4x64_epi64((__m256i)(kept + ((Vec<uint16_t>)average >> 15)),
                                              0xd8);
  }
#endif
  const auto round = [](Vec<float> value) __attribute__((always_inline)) {
    const auto bits = (Words)value;
    return ((bits + 0x7fff + (bits >> 16 & 1)) | (Words)(value != value)) >> 16;
  };
  return PackHalfWords(round(low), round(high));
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
  return PackHalfWords(RoundToFloat16(low), RoundToFloat16(high));
#endif
}

}  // namespace NPU_OPS_HOST_ISA
}  // namespace npu_ops::simd

#endif  // NPU_OPS_HOST_HALF_H_
