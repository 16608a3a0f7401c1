// Powers and logarithms in other bases than e. They work on the exponent apart, so that whole
// powers of the base come out whole.
#ifndef NPU_OPS_FUNCTIONS_POWERS_H_
#define NPU_OPS_FUNCTIONS_POWERS_H_

#include "npu_ops/functions/parts.h"

namespace npu_ops {

namespace detail {

constexpr float kLargestExponent = 200;  // the power is already zero or infinite
constexpr float kExponentRounder = kRounder + 2 * Float<float>::kBias;

// dst = 2^(k + fraction), where `rounded` is k + kExponentRounder. It overwrites both.
template <typename T>
__aicore__ inline void RaiseTwo(const Tile<T>& tile, const Tensor<T>& dst, const Tensor<T>& rounded,
                                const Tensor<T>& fraction) {
  using namespace AscendC;
  constexpr float kFit[] = {0.00015326792f, 0.0013391025f, 0.009618506f, 0.055503596f,
                            0.24022648f,    0.6931472f,    1.0f};
  const int32_t n = tile.count;
  const Temporary<T> square(tile);
  Mul(square, fraction, fraction, n);
  Polynomial(dst, fraction, square, kFit, n);
  // 2^k in two factors, since it may be out of range itself.
  ShiftRight(Bits(fraction), Bits(rounded), 1, n);
  Sub(Bits(rounded), Bits(rounded), Bits(fraction), n);
  ShiftLeft(UnsignedBits(fraction), UnsignedBits(fraction), 23u, n);
  ShiftLeft(UnsignedBits(rounded), UnsignedBits(rounded), 23u, n);
  Mul(dst, dst, fraction, n);
  Mul(dst, dst, rounded, n);
}

// log2(mantissa) + exponent = high + low, to 31 digits, of which `high` has the first 12.
// `low` comes in as the mantissa m. Its logarithm is c atanh(s), with s = (m - 1) / (m + 1).
template <typename T>
__aicore__ inline void LongLog2(const Tile<T>& tile, const Tensor<T>& high, const Tensor<T>& low,
                                const Tensor<T>& exponent) {
  using namespace AscendC;
  constexpr float kHead = 0x1.716p1f, kTail = -0x1.7135a8p-12f;  // of c = 2 / ln 2
  constexpr float kFit[] = {0.33661738f, 0.41192165f, 0.5770789f, 0.9617967f};
  const int32_t n = tile.count;
  const Temporary<T> s(tile), head(tile), other(tile), series(tile);
  Adds(other, low, 1.0f, n);
  Adds(low, low, -1.0f, n);
  Div(s, low, other, n);
  Head(head, s, n);
  // What s has past its head, from the exact remainder f - head (2 + f) with f = m - 1.
  Head(high, low, n);
  Sub(s, low, high, n);
  Axpy(low, head, -2.0f, n);
  Mul(high, high, head, n);
  Sub(low, low, high, n);
  Mul(s, s, head, n);
  Sub(low, low, s, n);
  Div(low, low, other, n);
  Add(s, head, low, n);

  Mul(other, s, s, n);
  Mul(high, other, other, n);
  Polynomial(series, other, high, kFit, n);
  Mul(other, other, s, n);
  Muls(low, low, kHead, n);
  Axpy(low, s, kTail, n);
  MulAddDst(low, series, other, n);
  Muls(head, head, kHead, n);

  Add(s, exponent, head, n);
  Add(s, s, low, n);
  Head(high, s, n);
  Sub(s, exponent, high, n);
  Add(s, s, head, n);
  Add(low, low, s, n);
}

// dst = 2^(y (high + low)), overwriting those two.
template <typename T>
__aicore__ inline void RaiseTwoToProduct(const Tile<T>& tile, const Tensor<T>& dst,
                                         const Tensor<T>& y, const Tensor<T>& high,
                                         const Tensor<T>& low) {
  using namespace AscendC;
  const int32_t n = tile.count;
  const Temporary<T> factor(tile), head(tile);
  Confine(factor, y, 0x1p40f, n);  // enough for any base but 1, whose logarithm must stay zero
  Head(head, factor, n);
  Mul(low, low, factor, n);
  Sub(factor, factor, head, n);
  MulAddDst(low, factor, high, n);
  Mul(high, high, head, n);
  Confine(high, high, kLargestExponent, n);
  Confine(low, low, 1.0f, n);
  Add(factor, high, low, n);
  Adds(factor, factor, kExponentRounder, n);
  Adds(head, factor, -kExponentRounder, n);
  Sub(high, high, head, n);
  Add(high, high, low, n);
  RaiseTwo(tile, dst, factor, high);
}

// Turns `power`, which is |x|^y wherever x is finite and not zero, into C's pow(x, y).
template <typename T>
__aicore__ inline void MendPower(const Tile<T>& tile, const Tensor<T>& power, const Tensor<T>& x,
                                 const Tensor<T>& y) {
  using namespace AscendC;
  const int32_t n = tile.count;
  const Temporary<T> value(tile), integer(tile);
  const Mask kept(tile), other(tile);
  Abs(value, x, n);
  CompareScalar(kept, value, 0.0f, CMPMODE::GT, n);
  CompareScalar(other, value, Float<T>::kInfinity, CMPMODE::LT, n);
  MaskAnd(kept, kept, other, n);
  // Of zero and infinity, the power is infinite where (|x| - 1) y is positive, or else zero.
  Adds(value, value, -1.0f, n);
  Mul(value, value, y, n);
  Muls(value, value, Float<T>::kInfinity, n);
  Maxs(value, value, 0.0f, n);
  Select(power, kept, power, value, kFromTensors, n);

  // An odd y keeps the sign of x, and a fractional one makes NaN of a finite negative x.
  Select(value, kept, x, 1.0f, kOrScalar, n);
  CompareScalar(kept, value, 0.0f, CMPMODE::GT, n);
  Confine(value, y, 0x1p24f, n);  // all beyond are even
  Cast(Bits(integer), value, RoundMode::CAST_TRUNC, n);
  const Temporary<T> whole(tile);
  Cast(whole, Bits(integer), RoundMode::CAST_RINT, n);
  Compare(other, whole, value, CMPMODE::EQ, n);
  ShiftLeft(UnsignedBits(integer), UnsignedBits(integer), 31u, n);
  CommonBits<T>(integer, integer, x, n);
  Add(Bits(value), Bits(power), Bits(integer), n);
  Select(power, kept, power, __builtin_nanf(""), kOrScalar, n);
  Select(power, other, value, power, kFromTensors, n);

  CompareScalar(kept, x, 1.0f, CMPMODE::EQ, n);
  CompareScalar(other, y, 0.0f, CMPMODE::EQ, n);
  MaskOr(other, other, kept, n);
  MaskNot(kept, other, n);
  Select(power, kept, power, 1.0f, kOrScalar, n);
}

// Whether every x is positive and needs only one Split, and every y is finite.
template <typename T>
__aicore__ inline bool AreOrdinaryPowers(const Tile<T>& tile, const Tensor<T>& x,
                                         const Tensor<T>& y) {
  const Temporary<T> probe(tile);
  const Mask ordinary(tile);
  AscendC::Add(probe, x, x, tile.count);
  AscendC::Axpy(probe, y, 0.0f, tile.count);
  MarkInRange<T>(tile, ordinary, probe, 0x1p-124f);
  return All(ordinary, tile.count);
}

}  // namespace detail

template <typename T>
__aicore__ inline void Exp2(const Tile<T>& tile, const AscendC::LocalTensor<T>& dst,
                            const AscendC::LocalTensor<T>& x) {
  const int32_t n = tile.count;
  const Temporary<T> fraction(tile), rounded(tile);
  detail::Confine(fraction, x, detail::kLargestExponent, n);
  AscendC::Adds(rounded, fraction, detail::kExponentRounder, n);
  AscendC::Adds(dst, rounded, -detail::kExponentRounder, n);
  AscendC::Sub(fraction, fraction, dst, n);
  detail::RaiseTwo(tile, dst, rounded, fraction);
}

template <typename T>
__aicore__ inline void Log2(const Tile<T>& tile, const AscendC::LocalTensor<T>& dst,
                            const AscendC::LocalTensor<T>& x) {
  const Temporary<T> exponent(tile);
  detail::Split(tile, dst, exponent, x);
  AscendC::Ln(dst, dst, tile.count);
  AscendC::Muls(dst, dst, 1.442695041f, tile.count);
  AscendC::Add(dst, dst, exponent, tile.count);
}

template <typename T>
__aicore__ inline void Log10(const Tile<T>& tile, const AscendC::LocalTensor<T>& dst,
                             const AscendC::LocalTensor<T>& x) {
  constexpr float kHead = 0x1.3442p-2f, kTail = -0x1.95ec1p-19f;  // of log10(2)
  const Temporary<T> exponent(tile);
  detail::Split(tile, dst, exponent, x);
  AscendC::Ln(dst, dst, tile.count);
  AscendC::Muls(dst, dst, 0.4342944819f, tile.count);
  AscendC::Axpy(dst, exponent, kTail, tile.count);
  AscendC::Axpy(dst, exponent, kHead, tile.count);
}

// 2^(y log2 |x|). The product can be 128, so the logarithm needs 7 more digits than a float has.
template <typename T>
__aicore__ inline void Pow(const Tile<T>& tile, const AscendC::LocalTensor<T>& dst,
                           const AscendC::LocalTensor<T>& x, const AscendC::LocalTensor<T>& y) {
  const int32_t n = tile.count;
  const bool ordinary = detail::AreOrdinaryPowers(tile, x, y);
  const Temporary<T> power(tile);
  {
    const Temporary<T> high(tile), low(tile);
    AscendC::Abs(low, x, n);
    detail::Split(tile, low, power, low);
    if (!ordinary) {
      detail::Split(tile, low, high, low);
      AscendC::Add(power, power, high, n);
    }
    detail::LongLog2(tile, high, low, power);
    detail::RaiseTwoToProduct(tile, power, y, high, low);
  }
  if (!ordinary) detail::MendPower(tile, power, x, y);
  AscendC::Adds(Bits(dst), Bits(power), 0, n);
}

}  // namespace npu_ops

#endif  // NPU_OPS_FUNCTIONS_POWERS_H_
