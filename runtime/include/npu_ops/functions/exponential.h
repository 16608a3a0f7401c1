// Functions that are made from Exp and Ln, and keep their relative accuracy near zero.
#ifndef NPU_OPS_FUNCTIONS_EXPONENTIAL_H_
#define NPU_OPS_FUNCTIONS_EXPONENTIAL_H_

#include "npu_ops/functions/parts.h"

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

namespace detail {

// dst = (e^size + sign e^-size) / 2. It starts from e^(size - 1), which overflows no sooner.
template <typename T>
__aicore__ inline void MeanOfPowers(const Tile<T>& tile, const Tensor<T>& dst,
                                    const Tensor<T>& size, T sign) {
  const int32_t n = tile.count;
  const Temporary<T> lesser(tile);
  AscendC::Adds(dst, size, -1.0f, n);
  AscendC::Exp(dst, dst, n);
  AscendC::Muls(dst, dst, 2.718281828f / 2, n);
  AscendC::Duplicate(lesser, sign / 4, n);
  AscendC::Div(lesser, lesser, dst, n);
  AscendC::Add(dst, dst, lesser, n);
}

}  // namespace detail

template <typename T>
__aicore__ inline void Cosh(const Tile<T>& tile, const AscendC::LocalTensor<T>& dst,
                            const AscendC::LocalTensor<T>& x) {
  AscendC::Abs(dst, x, tile.count);
  detail::MeanOfPowers(tile, dst, dst, 1.0f);
  AscendC::Maxs(dst, dst, 1.0f, tile.count);
}

// Below 1 the two powers would cancel, and a polynomial takes over.
template <typename T>
__aicore__ inline void Sinh(const Tile<T>& tile, const AscendC::LocalTensor<T>& dst,
                            const AscendC::LocalTensor<T>& x) {
  using namespace AscendC;
  constexpr float kFit[] = {0.00020372942f, 0.008330273f, 0.16666716f};
  const int32_t n = tile.count;
  const Temporary<T> near(tile), size(tile);
  const Mask small(tile);
  {
    const Temporary<T> square(tile);
    Mul(square, x, x, n);
    Mul(size, square, square, n);
    detail::Polynomial(near, square, size, kFit, n);
    Mul(near, near, square, n);
  }
  Abs(size, x, n);
  FusedMulAdd(near, size, size, n);
  CompareScalar(small, size, 1.0f, CMPMODE::LT, n);
  detail::MeanOfPowers(tile, size, size, -1.0f);
  Select(size, small, near, size, kFromTensors, n);
  detail::TimesSignOf(tile, dst, size, x);
}

}  // namespace npu_ops

#endif  // NPU_OPS_FUNCTIONS_EXPONENTIAL_H_
