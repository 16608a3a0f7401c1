// What a mask holds on the host. Each of its registers has a comparison's outcome for one register
// of data: as whole lanes, or with AVX-512 as bits in its first bytes, which stay in a mask
// register.
#ifndef NPU_OPS_HOST_MARKS_H_
#define NPU_OPS_HOST_MARKS_H_

#include "npu_ops/host/lanes.h"

namespace npu_ops::lanes {
inline namespace NPU_OPS_HOST_ISA {

#if defined(NPU_OPS_IS_avx512)

using Marks = __mmask16;

template <int Predicate, typename V>
NPU_OPS_INLINE Marks CompareFloats(V a, V b) {
  if constexpr (sizeof(Lane<V>) == 4) return _mm512_cmp_ps_mask(a, b, Predicate);
  if constexpr (sizeof(Lane<V>) == 8) return _mm512_cmp_pd_mask(a, b, Predicate);
}

template <typename V>
NPU_OPS_INLINE Marks MarksOf(V a, V b, AscendC::CMPMODE mode) {
  using AscendC::CMPMODE;
  if constexpr (std::is_floating_point_v<Lane<V>>) {
    return mode == CMPMODE::LT   ? CompareFloats<_CMP_LT_OQ>(a, b)
           : mode == CMPMODE::GT ? CompareFloats<_CMP_GT_OQ>(a, b)
           : mode == CMPMODE::EQ ? CompareFloats<_CMP_EQ_OQ>(a, b)
           : mode == CMPMODE::LE ? CompareFloats<_CMP_LE_OQ>(a, b)
           : mode == CMPMODE::GE ? CompareFloats<_CMP_GE_OQ>(a, b)
                                 : CompareFloats<_CMP_NEQ_OQ>(a, b);
  } else if constexpr (sizeof(Lane<V>) == 4) {
    return _mm512_movepi32_mask((__m512i)Compare(a, b, mode));
  } else {
    return _mm512_movepi64_mask((__m512i)Compare(a, b, mode));
  }
}

template <typename T>
NPU_OPS_INLINE Register Choose(const Register& mask, Register chosen, Register otherwise) {
  const auto marks = simd::Load<Marks>(&mask);
  const auto a = (__m512i)otherwise, b = (__m512i)chosen;
  return (Register)(sizeof(T) == 4 ? _mm512_mask_blend_epi32(marks, a, b)
                                   : _mm512_mask_blend_epi64(marks, a, b));
}

NPU_OPS_INLINE bool AllMarked(Marks marks, int lanes) {
  return lanes == 16 ? _kortestc_mask16_u8(marks, marks) : _kortestc_mask8_u8(marks, marks);
}

#else

using Marks = Register;

template <typename V>
NPU_OPS_INLINE Marks MarksOf(V a, V b, AscendC::CMPMODE mode) {
  return (Marks)Compare(a, b, mode);
}

template <typename T>
NPU_OPS_INLINE Register Choose(const Register& mask, Register chosen, Register otherwise) {
  using V = simd::Vec<T>;
  return (Register)((simd::Vec<simd::Int<T>>)mask < 0 ? (V)chosen : (V)otherwise);
}

NPU_OPS_INLINE bool AllMarked(Marks marks, int) {
#if defined(NPU_OPS_IS_avx2)
  return _mm256_movemask_ps((__m256)marks) == 0xff;
#elif defined(__SSE2__)
  return _mm_movemask_ps((__m128)marks) == 0xf;
#else
  const auto halves = (simd::Vec<int64_t>)marks;
  return (halves[0] & halves[1]) == -1;
#endif
}

#endif

NPU_OPS_INLINE Marks Read(const Register& mask) { return simd::Load<Marks>(&mask); }
NPU_OPS_INLINE void Write(Register& mask, Marks marks) { simd::Store(&mask, marks); }

template <typename V>
NPU_OPS_INLINE void Mark(Register& mask, V a, V b, AscendC::CMPMODE mode) {
  Write(mask, MarksOf(a, b, mode));
}

}  // namespace NPU_OPS_HOST_ISA
}  // namespace npu_ops::lanes

#endif  // NPU_OPS_HOST_MARKS_H_
