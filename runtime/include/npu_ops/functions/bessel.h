// The modified Bessel functions of the first kind, of orders 0 and 1.
#ifndef NPU_OPS_FUNCTIONS_BESSEL_H_
#define NPU_OPS_FUNCTIONS_BESSEL_H_

#include "npu_ops/functions/parts.h"

namespace npu_ops {

namespace detail {

// dst = scaled e^|x|, in two factors, since the result overflows later than e^|x| does.
template <typename T>
__aicore__ inline void Unscale(const Tile<T>& tile, const Tensor<T>& dst, const Tensor<T>& scaled,
                               const Tensor<T>& x) {
  const int32_t n = tile.count;
  AscendC::Abs(dst, x, n);
  AscendC::Muls(dst, dst, 0.5f, n);
  AscendC::Exp(dst, dst, n);
  AscendC::Mul(scaled, scaled, dst, n);
  AscendC::Mul(dst, scaled, dst, n);
}

}  // namespace detail

// I0(x) e^-|x|, as a polynomial over sqrt(|x| + 2).
template <typename T>
__aicore__ inline void I0e(const Tile<T>& tile, const AscendC::LocalTensor<T>& dst,
                           const AscendC::LocalTensor<T>& x) {
  constexpr float kFit[] = {
      -0.0028355813f, 0.002961884f,  0.015811535f, -0.013773121f, -0.04130724f, 0.027622422f,
      0.07049728f,    -0.033294715f, -0.09578591f, 0.037856426f,  0.120533966f, -0.089231074f,
      -0.10266117f,   0.23864591f,   -0.2563153f,  0.22874114f,   -0.21557325f, 0.5070491f};
  const int32_t n = tile.count;
  const Temporary<T> sum(tile);
  AscendC::Abs(dst, x, n);
  detail::PolynomialOfAnySize<T>(tile, sum, dst, 4.0f, kFit);
  AscendC::Adds(dst, dst, 2.0f, n);
  SqrtInRange(dst, dst, n);
  DivInRange<T>(dst, sum, dst, n);
}

// I1(x) e^-|x|, as x times a polynomial over (|x| + 1)^1.5.
template <typename T>
__aicore__ inline void I1e(const Tile<T>& tile, const AscendC::LocalTensor<T>& dst,
                           const AscendC::LocalTensor<T>& x) {
  constexpr float kFit[] = {
      -0.001186568f, -0.004491923f, 0.005662659f,   0.023131695f, -0.010727552f, -0.05552664f,
      0.009940519f,  0.08866871f,   -0.0077181724f, -0.12116098f, 0.043911193f,  0.12879202f,
      -0.16533443f,  0.05774321f,   0.075299665f,   -0.167685f,   0.49962384f};
  using namespace AscendC;
  const int32_t n = tile.count;
  const Temporary<T> size(tile), sum(tile);
  Abs(size, x, n);
  detail::PolynomialOfAnySize<T>(tile, sum, size, 4.0f, kFit);
  const Temporary<T> divisor(tile);
  Adds(divisor, size, 1.0f, n);
  SqrtInRange<T>(divisor, divisor, n);
  DivInRange<T>(sum, sum, divisor, n);
  Mins(size, size, 1e30f, n);
  Adds(size, size, 1.0f, n);
  detail::Confine(dst, x, 1e30f, n);
  Div(dst, dst, size, n);
  Mul(dst, dst, sum, n);
}

template <typename T>
__aicore__ inline void I0(const Tile<T>& tile, const AscendC::LocalTensor<T>& dst,
                          const AscendC::LocalTensor<T>& x) {
  const Temporary<T> scaled(tile);
  I0e(tile, scaled, x);
  detail::Unscale<T>(tile, dst, scaled, x);
}

template <typename T>
__aicore__ inline void I1(const Tile<T>& tile, const AscendC::LocalTensor<T>& dst,
                          const AscendC::LocalTensor<T>& x) {
  const Temporary<T> scaled(tile);
  I1e(tile, scaled, x);
  detail::Unscale<T>(tile, dst, scaled, x);
}

}  // namespace npu_ops

#endif  // NPU_OPS_FUNCTIONS_BESSEL_H_
