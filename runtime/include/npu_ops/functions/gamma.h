// The logarithm of the gamma function, and its first two derivatives. Each works on |x|, and
// reflects a negative x only if the tile has one.
#ifndef NPU_OPS_FUNCTIONS_GAMMA_H_
#define NPU_OPS_FUNCTIONS_GAMMA_H_

#include "npu_ops/functions/parts.h"

namespace npu_ops {

namespace detail {

// `size` less the nearest whole number.
template <typename T>
__aicore__ inline void OffsetFromWhole(const Tile<T>& tile, const Tensor<T>& offset,
                                       const Tensor<T>& size) {
  const int32_t n = tile.count;
  const Temporary<T> whole(tile);
  AscendC::Mins(offset, size, 0x1p23f, n);  // all beyond are whole
  AscendC::Adds(whole, offset, 0x1p23f, n);
  AscendC::Adds(whole, whole, -0x1p23f, n);
  AscendC::Sub(offset, offset, whole, n);
}

// |sin(pi size)| / pi.
template <typename T>
__aicore__ inline void SineOverPi(const Tile<T>& tile, const Tensor<T>& dst,
                                  const Tensor<T>& size) {
  constexpr float kFit[] = {0.024717452f, -0.19044384f, 0.8117159f, -1.6449333f, 1.0f};
  const Temporary<T> offset(tile), square(tile);
  OffsetFromWhole<T>(tile, offset, size);
  AscendC::Abs(offset, offset, tile.count);
  AscendC::Mul(square, offset, offset, tile.count);
  PolynomialOf<T>(tile, dst, square, kFit);
  AscendC::Mul(dst, dst, offset, tile.count);
}

// lgamma(1 + z) for z from 0 to 7. Its two roots are factors, so it is accurate near them. `dst` is
// not `z`.
template <typename T>
__aicore__ inline void LnFactorial(const Tile<T>& tile, const Tensor<T>& dst, const Tensor<T>& z) {
  constexpr float kFit[] = {0.011726115f, 0.01564076f,  0.0030741391f, 0.009588708f,
                            0.019184943f, 0.036229193f, 0.034726426f,  0.08983613f,
                            0.07315925f,  0.2869023f,   0.16601527f,   1.7133149f};
  using namespace AscendC;
  const int32_t n = tile.count;
  const Temporary<T> place(tile), divisor(tile);
  Adds(divisor, z, 3.0f, n);
  Adds(place, z, -3.0f, n);
  DivInRange<T>(place, place, divisor, n);
  Adds(place, place, 0.3f, n);
  PolynomialOf<T>(tile, dst, place, kFit);
  DivInRange<T>(dst, dst, divisor, n);
  Adds(place, z, -1.0f, n);
  Mul(dst, dst, place, n);
  Mul(dst, dst, z, n);
}

// lgamma(size) from 8 on. `dst` is no source.
template <typename T>
__aicore__ inline void Stirling(const Tile<T>& tile, const Tensor<T>& dst, const Tensor<T>& size,
                                const Tensor<T>& logarithm) {
  constexpr float kSeries[] = {-1 / 360.0f, 1 / 12.0f};
  constexpr float kConstant = 0.4189385332f;  // ln(2 pi) / 2 - 1 / 2
  using namespace AscendC;
  const int32_t n = tile.count;
  const Temporary<T> first(tile), second(tile);
  Duplicate(first, 1.0f, n);
  DivInRange<T>(first, first, size, n);
  Mul(second, first, first, n);
  Polynomial<T>(dst, second, second, kSeries, n);
  Mul(dst, dst, first, n);
  Adds(dst, dst, kConstant, n);
  Adds(first, size, -0.5f, n);
  Adds(second, logarithm, -1.0f, n);
  MulAddDst(dst, first, second, n);
}

// Turns `size` into u = 1 / (size + 1), and gives u times a polynomial in u.
template <typename T, int N>
__aicore__ inline void SeriesInReciprocal(const Tile<T>& tile, const Tensor<T>& dst,
                                          const Tensor<T>& size, const float (&fit)[N]) {
  const int32_t n = tile.count;
  const Temporary<T> u(tile);
  AscendC::Adds(u, size, 1.0f, n);
  AscendC::Duplicate(dst, 1.0f, n);
  AscendC::Div(u, dst, u, n);
  PolynomialOf<T>(tile, dst, u, fit);
  AscendC::Mul(dst, dst, u, n);
}

}  // namespace detail

template <typename T>
__aicore__ inline void Lgamma(const Tile<T>& tile, const AscendC::LocalTensor<T>& dst,
                              const AscendC::LocalTensor<T>& x) {
  using namespace AscendC;
  const int32_t n = tile.count;
  const Temporary<T> size(tile), logarithm(tile), sum(tile);
  const Mask positive(tile), mask(tile);
  CompareScalar(positive, x, 0.0f, CMPMODE::GE, n);
  Abs(size, x, n);
  Ln(logarithm, size, n);
  // Below 1, lgamma(size) is lgamma(1 + size) - ln size.
  CompareScalar(mask, size, 1.0f, CMPMODE::LT, n);
  Adds(dst, size, -1.0f, n);
  Select(dst, mask, size, dst, kFromTensors, n);
  detail::LnFactorial<T>(tile, sum, dst);
  Select(dst, mask, logarithm, 0.0f, kOrScalar, n);
  Sub(sum, sum, dst, n);
  Adds(sum, sum, 0.0f, n);  // the roots are +0
  detail::Stirling<T>(tile, dst, size, logarithm);
  CompareScalar(mask, size, 8.0f, CMPMODE::LT, n);
  Select(dst, mask, sum, dst, kFromTensors, n);
  if (All(positive, n)) return;

  // lgamma(-size) = -ln(|sin(pi size)| / pi) - ln size - lgamma(size), and it is infinite at a
  // pole.
  Add(logarithm, logarithm, dst, n);
  Mins(logarithm, logarithm, 1e30f, n);
  detail::SineOverPi<T>(tile, sum, size);
  Ln(sum, sum, n);
  Add(sum, sum, logarithm, n);
  Muls(sum, sum, -1.0f, n);
  Select(dst, positive, dst, sum, kFromTensors, n);
}

// digamma(1 + |x|), less 1 / x for a positive x, and plus pi cot(pi |x|) for a negative one.
template <typename T>
__aicore__ inline void Digamma(const Tile<T>& tile, const AscendC::LocalTensor<T>& dst,
                               const AscendC::LocalTensor<T>& x) {
  constexpr float kFit[] = {0.00021792972f, 0.000113674476f, -0.003935018f, 0.010078649f,
                            -0.0003988298f, -0.0832905f,     -0.50000155f};
  constexpr float kCotangent[] = {6.98023f,   0.9296612f, 2.9837122f, 2.6474793f,
                                  2.7046387f, 2.8405128f, 4.0f};
  using namespace AscendC;
  const int32_t n = tile.count;
  const Temporary<T> size(tile), shifted(tile), term(tile);
  const Mask positive(tile);
  CompareScalar(positive, x, 0.0f, CMPMODE::GE, n);
  Abs(size, x, n);
  detail::SeriesInReciprocal<T>(tile, shifted, size, kFit);
  Adds(term, size, 1.0f, n);
  Ln(term, term, n);
  Add(shifted, shifted, term, n);
  Duplicate(term, 1.0f, n);
  Div(term, term, x, n);
  Sub(dst, shifted, term, n);
  if (All(positive, n)) return;

  // pi cot(pi r) is (1/4 - r^2) / r times a polynomial in r^2. As in torch, a pole gives NaN.
  const Mask off_pole(tile);
  const auto& offset = size;
  detail::OffsetFromWhole<T>(tile, offset, size);
  {
    const Temporary<T> square(tile);
    Mul(square, offset, offset, n);
    detail::PolynomialOf<T>(tile, term, square, kCotangent);
    Adds(square, square, -0.25f, n);
    Mul(term, term, square, n);
  }
  Div(term, term, offset, n);
  Sub(shifted, shifted, term, n);
  Abs(offset, offset, n);
  CompareScalar(off_pole, offset, 0.0f, CMPMODE::GT, n);
  Select(shifted, off_pole, shifted, __builtin_nanf(""), kOrScalar, n);
  Select(dst, positive, dst, shifted, kFromTensors, n);
}

// 1 / x^2 + trigamma(1 + x), or for a negative x, (pi / sin(pi x))^2 - trigamma(1 - x).
template <typename T>
__aicore__ inline void Trigamma(const Tile<T>& tile, const AscendC::LocalTensor<T>& dst,
                                const AscendC::LocalTensor<T>& x) {
  constexpr float kFit[] = {0.0028684f,   -0.011004432f, 0.011546625f,
                            0.011940801f, -0.037867732f, 0.00085663283f,
                            0.1665916f,   0.5000022f,    1.0f};
  using namespace AscendC;
  const int32_t n = tile.count;
  const Temporary<T> size(tile), shifted(tile), pole(tile);
  const Mask positive(tile);
  CompareScalar(positive, x, 0.0f, CMPMODE::GE, n);
  Abs(size, x, n);
  detail::SeriesInReciprocal<T>(tile, shifted, size, kFit);
  if (!All(positive, n)) {
    detail::SineOverPi<T>(tile, pole, size);
    Axpy(pole, size, 0.0f, n);  // NaN for -inf
    Select(size, positive, size, pole, kFromTensors, n);
    Muls(pole, shifted, -1.0f, n);
    Select(shifted, positive, shifted, pole, kFromTensors, n);
  }
  Duplicate(pole, 1.0f, n);
  Div(dst, pole, size, n);
  Mul(dst, dst, dst, n);
  Add(dst, dst, shifted, n);
}

}  // namespace npu_ops

#endif  // NPU_OPS_FUNCTIONS_GAMMA_H_
