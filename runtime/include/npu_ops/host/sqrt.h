// Square roots from AVX-512's multipliers, for a register that need not wait for the divider. Both
// are correctly rounded, and take positive x with an exponent in the middle half of the range.
#ifndef NPU_OPS_HOST_SQRT_H_
#define NPU_OPS_HOST_SQRT_H_

#include "npu_ops/host/simd.h"

#if defined(NPU_OPS_IS_avx512)

namespace npu_ops::simd {
inline namespace NPU_OPS_HOST_ISA {

// A root and half its inverse, to 27 bits or as many as V has.
template <typename V>
struct RootEstimate {
  V root, half_inverse;

  // One Newton step, from an inverse root of 14 bits.
  NPU_OPS_INLINE RootEstimate(V x, V inverse) : root(x * inverse), half_inverse(inverse * 0.5f) {
    const V error = MulAdd(-root, half_inverse, Splat(Lane<V>{0.5}));
    root = MulAdd(root, error, root);
    half_inverse = MulAdd(half_inverse, error, half_inverse);
  }

  // A step from the residual, which the multiply-add finds with no loss of digits.
  NPU_OPS_INLINE V Refined(V x) const { return MulAdd(MulAdd(-root, root, x), half_inverse, root); }
};

NPU_OPS_INLINE Vec<float> SqrtOfModerate(Vec<float> x) {
  return RootEstimate<Vec<float>>(x, _mm512_maskz_rsqrt14_ps(0xffff, x)).Refined(x);
}

// There are too many doubles to try. So the last step is taken once too short and once too long,
// and where both round alike, the true root between them does too.
NPU_OPS_INLINE Vec<double> SqrtOfModerate(Vec<double> x) {
  const RootEstimate<Vec<double>> estimate(x, _mm512_maskz_rsqrt14_pd(0xff, x));
  const Vec<double> root = estimate.Refined(x), residual = MulAdd(-root, root, x);
  const Vec<double> near = MulAdd(residual, estimate.half_inverse * (1 - 0x1p-22), root);
  const Vec<double> far = MulAdd(residual, estimate.half_inverse * (1 + 0x1p-22), root);
  return __builtin_expect(_mm512_cmp_pd_mask(near, far, _CMP_NEQ_UQ) == 0, 1) ? near : Sqrt(x);
}

}  // namespace NPU_OPS_HOST_ISA
}  // namespace npu_ops::simd

#endif

#endif  // NPU_OPS_HOST_SQRT_H_
