// Functions that the card has no instruction for. Each keeps its relative accuracy near zero, and
// `dst` may be `x`. docs/instructions.md gives their bounds.
#ifndef NPU_OPS_FUNCTIONS_H_
#define NPU_OPS_FUNCTIONS_H_

#include "npu_ops/kernel.h"

namespace npu_ops {

// 1 / (1 + e^-x), from e^-|x|, which cannot overflow.
template <typename T>
__aicore__ inline void Sigmoid(const Tile<T>& tile, const AscendC::LocalTensor<T>& dst,
                               const AscendC::LocalTensor<T>& x) {
  const int32_t n = tile.count;
  const Temporary<T> power(tile);
  const Mask negative(tile);
  AscendC::CompareScalar(negative, x, T{0}, AscendC::CMPMODE::LT, n);
  AscendC::Abs(power, x, n);
  AscendC::Muls(power, power, T{-1}, n);
  AscendC::Exp(power, power, n);
  AscendC::Select(dst, negative, power, T{1}, AscendC::SELMODE::VSEL_TENSOR_SCALAR_MODE, n);
  AscendC::Adds(power, power, T{1}, n);
  AscendC::Div(dst, dst, power, n);
}

// e^x - 1. Near zero that is x (u - 1) / ln u with u = e^x, in which the error of u cancels.
template <typename T>
__aicore__ inline void Expm1(const Tile<T>& tile, const AscendC::LocalTensor<T>& dst,
                             const AscendC::LocalTensor<T>& x) {
  const int32_t n = tile.count;
  const Temporary<T> plain(tile), near(tile);
  const Mask mask(tile);
  AscendC::Exp(plain, x, n);
  AscendC::Ln(near, plain, n);
  AscendC::Adds(plain, plain, T{-1}, n);
  AscendC::Div(near, plain, near, n);
  // The ratio is 0 / 0 where u is 1.
  AscendC::Compare(mask, near, near, AscendC::CMPMODE::EQ, n);
  AscendC::Select(near, mask, near, T{1}, AscendC::SELMODE::VSEL_TENSOR_SCALAR_MODE, n);
  AscendC::Mul(near, near, x, n);
  AscendC::Abs(dst, x, n);
  AscendC::CompareScalar(mask, dst, T{0.5}, AscendC::CMPMODE::LT, n);
  AscendC::Select(dst, mask, near, plain, AscendC::SELMODE::VSEL_TENSOR_TENSOR_MODE, n);
}

// ln(1 + x), as ln u less what rounding u = 1 + x added to it.
template <typename T>
__aicore__ inline void Log1p(const Tile<T>& tile, const AscendC::LocalTensor<T>& dst,
                             const AscendC::LocalTensor<T>& x) {
  const int32_t n = tile.count;
  const Temporary<T> sum(tile), excess(tile);
  const Mask mask(tile);
  AscendC::Adds(sum, x, T{1}, n);
  AscendC::Adds(excess, sum, T{-1}, n);
  AscendC::Sub(excess, excess, x, n);
  AscendC::Div(excess, excess, sum, n);
  // It is NaN where u is zero or infinite, and ln u is right as it is.
  AscendC::Compare(mask, excess, excess, AscendC::CMPMODE::EQ, n);
  AscendC::Select(excess, mask, excess, T{0}, AscendC::SELMODE::VSEL_TENSOR_SCALAR_MODE, n);
  AscendC::CompareScalar(mask, sum, T{1}, AscendC::CMPMODE::EQ, n);
  AscendC::Ln(sum, sum, n);
  AscendC::Sub(sum, sum, excess, n);
  AscendC::Select(dst, mask, x, sum, AscendC::SELMODE::VSEL_TENSOR_TENSOR_MODE, n);
}

// t / (t + 2) with t = e^2x - 1.
template <typename T>
__aicore__ inline void Tanh(const Tile<T>& tile, const AscendC::LocalTensor<T>& dst,
                            const AscendC::LocalTensor<T>& x) {
  const int32_t n = tile.count;
  AscendC::Mins(dst, x, T{20}, n);  // already 1 in float64, and t stays finite
  AscendC::Muls(dst, dst, T{2}, n);
  Expm1(tile, dst, dst);
  const Temporary<T> divisor(tile);
  AscendC::Adds(divisor, dst, T{2}, n);
  AscendC::Div(dst, dst, divisor, n);
}

}  // namespace npu_ops

#endif  // NPU_OPS_FUNCTIONS_H_
