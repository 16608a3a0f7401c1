// What the coarse functions are made of. Each part has the form that is quickest on a card, and
// the one that is quickest in the host's registers.
#ifndef NPU_OPS_FUNCTIONS_COARSE_PARTS_H_
#define NPU_OPS_FUNCTIONS_COARSE_PARTS_H_

#include "npu_ops/functions/parts.h"

#if defined(NPU_OPS_HOST_ISA)
#include "npu_ops/host/double_functions.h"
#include "npu_ops/host/short_forms.h"
#else
#include "npu_ops/pipeline/plain_forms.h"
#endif

namespace npu_ops::coarse::parts {

using npu_ops::detail::Tensor;

// What a caller needs of an exponential.
enum class Range {
  kWhole,
  kSmallArguments,  // all are below 44
  kLargeResults,    // a subnormal result may be 0
};

#if defined(NPU_OPS_HOST_ISA)

constexpr bool kOnHost = true;

#define NPU_OPS_EACH_REGISTER(dst, ...)                                           \
  NPU_OPS_UNROLL                                                                  \
  for (int i = 0; i < n / simd::kLanes<T>; ++i) {                                 \
    const auto of = [i](const Tensor<T>& tensor)                                  \
                        __aicore__ { return (simd::Vec<T>)tensor.registers[i]; }; \
    dst.registers[i] = (simd::Register)(__VA_ARGS__);                             \
  }

// e^(factor x), for a factor that is known at compile time.
template <Range Needed, typename T>
__aicore__ inline void ExpOfMultiple(const Tensor<T>& dst, const Tensor<T>& x, float factor,
                                     int32_t n) {
  if constexpr (sizeof(T) == 8) {
    NPU_OPS_EACH_REGISTER(dst, simd::Exp(of(x) * double{factor}))
  } else {
    constexpr bool kOverflows = Needed != Range::kSmallArguments;
    constexpr bool kKeepsSubnormals = Needed != Range::kLargeResults;
    const float to_base_two = factor * 1.4426950408889634;
    NPU_OPS_EACH_REGISTER(dst, simd::ShortExp2<kOverflows, kKeepsSubnormals>(of(x) * to_base_two))
  }
}

template <typename T>
__aicore__ inline void LnOfAny(const Tensor<T>& dst, const Tensor<T>& x, int32_t n) {
  if constexpr (sizeof(T) == 8) {
    AscendC::Ln(dst, x, n);
  } else {
    simd::ShortLn(dst.registers, x.registers, n / simd::kLanes<T>);
  }
}

template <typename T>
__aicore__ inline void LnInRange(const Tensor<T>& dst, const Tensor<T>& x, int32_t n) {
  LnOfAny(dst, x, n);
}

// `square` holds x^2. A polynomial of two terms does not read it, and only then may `sum` be `x`.
template <typename T, int N>
__aicore__ inline void Evaluate(const Tensor<T>& sum, const Tensor<T>& x, const Tensor<T>&,
                                const float (&highest_first)[N], int32_t n) {
  NPU_OPS_EACH_REGISTER(sum, simd::Horner(of(x), highest_first))
}

// Turns `square`, which holds x^2, into x^2 + linear x + constant.
template <typename T>
__aicore__ inline void CompleteQuadratic(const Tensor<T>& square, const Tensor<T>& x, T linear,
                                         T constant, int32_t n) {
  NPU_OPS_EACH_REGISTER(square, simd::MulAdd(of(x) + linear, of(x), simd::Splat(constant)))
}

// The larger of two numbers that are never zeros of opposite signs. If `a` is NaN, so is `b`.
template <typename T>
__aicore__ inline void Larger(const Tensor<T>& dst, const Tensor<T>& a, const Tensor<T>& b,
                              int32_t n) {
  NPU_OPS_EACH_REGISTER(dst, simd::Limit<true>(of(b), of(a)))
}

// max(x, -0) + sign a b, for a sign of 1 or -1. It overwrites `a`, which is not `dst`.
template <typename T>
__aicore__ inline void RampPlusProduct(const Tensor<T>& dst, const Tensor<T>& x, T sign,
                                       const Tensor<T>& a, const Tensor<T>& b, int32_t n) {
  NPU_OPS_EACH_REGISTER(dst, simd::MulAdd(sign < 0 ? -of(a) : of(a), of(b),
                                          simd::Limit<true>(of(x), -simd::Vec<T>{})))
}

#undef NPU_OPS_EACH_REGISTER

#else

constexpr bool kOnHost = false;

using pipeline::ExpInRange;
using pipeline::LnInRange;

// The host's forms above say what each of these does.

template <Range, typename T>
__aicore__ inline void ExpOfMultiple(const Tensor<T>& dst, const Tensor<T>& x, float factor,
                                     int32_t n) {
  if (factor == 1) return ExpInRange(dst, x, n);
  AscendC::Muls(dst, x, factor, n);
  ExpInRange(dst, dst, n);
}

template <typename T>
__aicore__ inline void LnOfAny(const Tensor<T>& dst, const Tensor<T>& x, int32_t n) {
  AscendC::Ln(dst, x, n);
}

template <typename T, int N>
__aicore__ inline void Evaluate(const Tensor<T>& sum, const Tensor<T>& x, const Tensor<T>& square,
                                const float (&highest_first)[N], int32_t n) {
  npu_ops::detail::Polynomial(sum, x, square, highest_first, n);
}

template <typename T>
__aicore__ inline void CompleteQuadratic(const Tensor<T>& square, const Tensor<T>& x, T linear,
                                         T constant, int32_t n) {
  AscendC::Axpy(square, x, linear, n);
  AscendC::Adds(square, square, constant, n);
}

template <typename T>
__aicore__ inline void Larger(const Tensor<T>& dst, const Tensor<T>& a, const Tensor<T>& b,
                              int32_t n) {
  AscendC::Max(dst, a, b, n);
}

template <typename T>
__aicore__ inline void RampPlusProduct(const Tensor<T>& dst, const Tensor<T>& x, T sign,
                                       const Tensor<T>& a, const Tensor<T>& b, int32_t n) {
  AscendC::Mul(a, a, b, n);
  AscendC::Maxs(dst, x, -0.0f, n);
  AscendC::Axpy(dst, a, sign, n);
}

#endif

// `far` where |x| is at least `limit`, and elsewhere x times a polynomial. `dst` is not `far`.
template <typename T, int N>
__aicore__ inline void SeriesNearZero(const Tile<T>& tile, const Tensor<T>& dst, const Tensor<T>& x,
                                      const Tensor<T>& far, T limit, const float (&series)[N]) {
  static_assert(kOnHost || N == 2, "a card has no square of x here");
  const int32_t n = tile.count;
  const Temporary<T> near(tile);
  const Mask small(tile);
  AscendC::Abs(near, x, n);
  AscendC::CompareScalar(small, near, limit, AscendC::CMPMODE::LT, n);
  Evaluate(near, x, x, series, n);
  AscendC::Mul(near, near, x, n);
  AscendC::Select(dst, small, near, far, kFromTensors, n);
}

// x P(x^2) / Q(x^2), for a function that rises to 1. P is a quadratic whose first coefficient is 1.
// Past `end` only the factor x grows, so the result is cut off at exactly 1.
template <typename T>
__aicore__ inline void SaturatingRatio(const Tile<T>& tile, const Tensor<T>& dst,
                                       const Tensor<T>& x, T end, const float (&above)[2],
                                       const float (&below)[4]) {
  const int32_t n = tile.count;
  const Temporary<T> square(tile), top(tile), bottom(tile);
  AscendC::Mul(square, x, x, n);
  AscendC::Mins(square, square, end * end, n);
  AscendC::Mul(top, square, square, n);
  Evaluate(bottom, square, top, below, n);
  CompleteQuadratic<T>(top, square, above[0], above[1], n);
  AscendC::Mul(dst, top, x, n);
  DivInRange(dst, dst, bottom, n);
  npu_ops::detail::Confine(dst, dst, T{1}, n);
}

}  // namespace npu_ops::coarse::parts

#endif  // NPU_OPS_FUNCTIONS_COARSE_PARTS_H_
