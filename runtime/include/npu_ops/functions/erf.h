// The error function, its complement, and GELU.
#ifndef NPU_OPS_FUNCTIONS_ERF_H_
#define NPU_OPS_FUNCTIONS_ERF_H_

#include "npu_ops/functions/coarse/exponential.h"

namespace npu_ops {

// x P(x^2) / Q(x^2). Past the end of the fit only the factor x grows, so the result is cut off at
// exactly 1, however a card divides. GELU multiplies what is missing from 1 by any x.
template <typename T>
__aicore__ inline void Erf(const Tile<T>& tile, const AscendC::LocalTensor<T>& dst,
                           const AscendC::LocalTensor<T>& x) {
  using namespace AscendC;
  constexpr float kEnd = 3.92f;
  constexpr float kAbove[] = {0.00023038144f, 0.0035811432f, 0.051498603f, 0.18971929f, 1.1283791f};
  constexpr float kBelow[] = {-1.1221031e-07f, 2.3159542e-05f, 0.0010538165f, 0.014426646f,
                              0.11279981f,     0.50146675f,    1.0f};
  const int32_t n = tile.count;
  const Temporary<T> square(tile), fourth(tile), sum(tile);
  Mul(square, x, x, n);
  Mins(square, square, kEnd * kEnd, n);
  Mul(fourth, square, square, n);
  detail::Polynomial(sum, square, fourth, kAbove, n);
  Mul(dst, x, sum, n);
  detail::Polynomial(sum, square, fourth, kBelow, n);
  Div(dst, dst, sum, n);
  detail::Confine(dst, dst, 1.0f, n);
}

// e^(-x^2) P(|x|) / Q(|x|), with what rounding took from x^2 put back.
template <typename T>
__aicore__ inline void Erfc(const Tile<T>& tile, const AscendC::LocalTensor<T>& dst,
                            const AscendC::LocalTensor<T>& x) {
  using namespace AscendC;
  constexpr float kAbove[] = {0.03255455f, 0.22815096f, 0.72945285f, 1.236455f, 1.0f};
  constexpr float kBelow[] = {0.057700716f, 0.404414f, 1.3213338f, 2.397875f, 2.3648345f, 1.0f};
  const int32_t n = tile.count;
  const Temporary<T> size(tile), square(tile), lost(tile), sum(tile);
  const Mask negative(tile);
  CompareScalar(negative, x, 0.0f, CMPMODE::LT, n);
  Abs(size, x, n);
  Mins(size, size, 10.5f, n);  // the result is already zero
  Mul(square, size, size, n);
  detail::Head(dst, size, n);
  Mul(lost, dst, dst, n);
  Sub(lost, lost, square, n);
  Add(sum, size, dst, n);
  Sub(dst, size, dst, n);
  MulAddDst(lost, sum, dst, n);

  detail::Polynomial(dst, size, square, kAbove, n);
  detail::Polynomial(sum, size, square, kBelow, n);
  MulAddDst(sum, sum, lost, n);
  Div(dst, dst, sum, n);
  Muls(square, square, -1.0f, n);
  Exp(square, square, n);
  Mul(dst, dst, square, n);
  Muls(sum, dst, -1.0f, n);
  Adds(sum, sum, 2.0f, n);
  Select(dst, negative, sum, dst, kFromTensors, n);
}

// x (1 + erf(x / sqrt 2)) / 2, as max(x, 0) - |x| e^P(|x|). Like torch's, its error is a share of
// |x|, and so is not small beside the result in the negative tail. P is fitted to that error.
template <typename T>
__aicore__ inline void Gelu(const Tile<T>& tile, const AscendC::LocalTensor<T>& dst,
                            const AscendC::LocalTensor<T>& x) {
  namespace parts = coarse::parts;
  constexpr float kFit[] = {-1.9188403e-06f, 2.6738453e-05f, -0.00012638085f,
                            -0.0001014845f,  0.0049048536f,  -0.036394093f,
                            -0.31829643f,    -0.7978857f,    -0.6931472f};
  const int32_t n = tile.count;
  const Temporary<T> size(tile), tail(tile);
  if constexpr (sizeof(T) == 8) {
    AscendC::Muls(size, x, -0.7071067811865476, n);
    Erfc(tile, tail, size);
    AscendC::Muls(tail, tail, 0.5, n);
    AscendC::Mul(dst, x, tail, n);
  } else {
    const Temporary<T> square(tile);
    AscendC::Mins(size, x, 8.0f, n);  // the result is already x. As in torch, -inf gives NaN
    AscendC::Abs(size, size, n);
    AscendC::Mul(square, size, size, n);
    parts::Evaluate(tail, size, square, kFit, n);
    coarse::FineExp(tile, tail, tail);
    parts::RampPlusProduct(dst, x, -1.0f, tail, size, n);
  }
}

}  // namespace npu_ops

#endif  // NPU_OPS_FUNCTIONS_ERF_H_
