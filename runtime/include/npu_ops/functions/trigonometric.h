// The circular functions and the arctangent.
#ifndef NPU_OPS_FUNCTIONS_TRIGONOMETRIC_H_
#define NPU_OPS_FUNCTIONS_TRIGONOMETRIC_H_

#include "npu_ops/functions/exact.h"

namespace npu_ops {

namespace detail {

constexpr float kHalfPi = 1.570796327f;

// Each of the next functions finds |x| = angle + k pi / 2, with the angle within about pi / 4 of
// zero, and leaves k in the low bits of `quadrant`.

// For k below 2^16, whose product with each of the 8-digit pieces of pi / 2 is exact.
template <typename T>
__aicore__ inline void ReduceModerate(const Tile<T>& tile, const Tensor<T>& angle,
                                      const Tensor<T>& quadrant, const Tensor<T>& x) {
  using namespace AscendC;
  const int32_t n = tile.count;
  const Temporary<T> k(tile);
  Abs(angle, x, n);
  Muls(quadrant, angle, 1 / kHalfPi, n);
  Adds(quadrant, quadrant, kRounder, n);
  Adds(k, quadrant, -kRounder, n);
  Axpy(angle, k, -0x1.92p0f, n);
  Axpy(angle, k, -0x1.fcp-12f, n);
  Axpy(angle, k, 0x1.58p-21f, n);
  Axpy(angle, k, -0x1.1p-30f, n);
  Axpy(angle, k, -0x1.68p-39f, n);
  Axpy(angle, k, -0x1.84698ap-48f, n);
}

// Moves to `taken` the multiple of the last place of `rounder` that is nearest to `value`.
template <typename T>
__aicore__ inline void TakeRounded(const Tensor<T>& taken, const Tensor<T>& value, T rounder,
                                   int32_t n) {
  AscendC::Adds(taken, value, rounder, n);
  AscendC::Adds(taken, taken, -rounder, n);
  AscendC::Sub(value, value, taken, n);
}

// For any x, by long multiplication with 2 / pi. Each partial product is exact. Its whole turns
// are dropped, and the rest is shared among three sums, of which the first two stay exact.
template <typename T>
__aicore__ inline void ReduceAny(const Tile<T>& tile, const Tensor<T>& angle,
                                 const Tensor<T>& quadrant, const Tensor<T>& x) {
  using namespace AscendC;
  constexpr int kCount = 16;
  constexpr float kDigits[kCount] = {2607, 2435, 1764, 3652, 338,  2556, 629,  2001,
                                     3923, 1245, 3085, 2914, 2393, 2364, 1081, 65};  // base 4096
  const int32_t n = tile.count;
  const Temporary<T> middle(tile), fine(tile), half_of_x(tile), term(tile);
  const Tensor<T>&coarse = angle, &taken = quadrant;
  Duplicate(coarse, 0.0f, n);
  Duplicate(middle, 0.0f, n);
  Duplicate(fine, 0.0f, n);
  for (int i = 0; i < 2 * kCount; ++i) {
    if (i % kCount == 0) {
      Abs(term, x, n);
      Head(half_of_x, term, n);
      if (i > 0) Sub(half_of_x, term, half_of_x, n);
    }
    Muls(half_of_x, half_of_x, 0x1p-12f, n);
    Maxs(half_of_x, half_of_x, 0x1p-100f, n);  // as good as zero, and subnormals are slow
    Muls(term, half_of_x, kDigits[i % kCount], n);
    Mins(term, term, 0x1p25f, n);  // from here on, every float is whole turns
    TakeRounded(taken, term, 0x1p25f, n);
    TakeRounded(taken, term, 0x1.8p5f, n);
    Add(coarse, coarse, taken, n);
    TakeRounded(taken, term, 0x1.8p-15f, n);
    Add(middle, middle, taken, n);
    Add(fine, fine, term, n);
  }
  Adds(quadrant, coarse, kRounder, n);
  Adds(term, quadrant, -kRounder, n);
  Sub(angle, coarse, term, n);
  Add(angle, angle, middle, n);
  Add(angle, angle, fine, n);
  Muls(angle, angle, kHalfPi, n);
}

template <typename T>
__aicore__ inline void ReduceAngle(const Tile<T>& tile, const Tensor<T>& angle,
                                   const Tensor<T>& quadrant, const Tensor<T>& x) {
  using namespace AscendC;
  const int32_t n = tile.count;
  const Mask moderate(tile);
  Abs(angle, x, n);
  CompareScalar(moderate, angle, 1e5f, CMPMODE::LE, n);
  if (All(moderate, n)) return ReduceModerate(tile, angle, quadrant, x);
  ReduceAny(tile, angle, quadrant, x);
  const Temporary<T> quick_angle(tile), quick_quadrant(tile);
  ReduceModerate(tile, quick_angle, quick_quadrant, x);
  Select(angle, moderate, quick_angle, angle, kFromTensors, n);
  Select(quadrant, moderate, quick_quadrant, quadrant, kFromTensors, n);
}

// Of a reduced angle, which `cosine` comes in as.
template <typename T>
__aicore__ inline void SineAndCosine(const Tile<T>& tile, const Tensor<T>& sine,
                                     const Tensor<T>& cosine) {
  constexpr float kSine[] = {-0.00019495051f, 0.008332011f, -0.16666652f};
  constexpr float kCosine[] = {2.4411222e-05f, -0.0013887126f, 0.04166664f, -0.5f, 1.0f};
  const int32_t n = tile.count;
  const Temporary<T> square(tile), fourth(tile);
  AscendC::Mul(square, cosine, cosine, n);
  AscendC::Mul(fourth, square, square, n);
  Polynomial(sine, square, fourth, kSine, n);
  AscendC::Mul(sine, sine, square, n);
  AscendC::FusedMulAdd(sine, cosine, cosine, n);
  Polynomial(cosine, square, fourth, kCosine, n);
}

// sin(|x| + quarter_turns pi / 2). `dst` is not `x`.
template <typename T>
__aicore__ inline void TurnedSine(const Tile<T>& tile, const Tensor<T>& dst, const Tensor<T>& x,
                                  int32_t quarter_turns) {
  using namespace AscendC;
  const int32_t n = tile.count;
  const Temporary<T> quadrant(tile);
  ReduceAngle(tile, dst, quadrant, x);
  if (quarter_turns != 0) Adds(Bits(quadrant), Bits(quadrant), quarter_turns, n);
  const Temporary<T> sine(tile);
  const Mask even(tile);
  SineAndCosine(tile, sine, dst);
  const Temporary<T> odd(tile);
  ShiftLeft(UnsignedBits(odd), UnsignedBits(quadrant), 31u, n);
  CompareScalar(even, Bits(odd), 0, CMPMODE::EQ, n);
  Select(dst, even, sine, dst, kFromTensors, n);
  ShiftLeft(UnsignedBits(quadrant), UnsignedBits(quadrant), 30u, n);
  TimesSignOf(tile, dst, dst, quadrant);
}

// Outside the lanes of `kept`, angle = total - angle.
template <typename T>
__aicore__ inline void Complement(const Tile<T>& tile, const Tensor<T>& angle, T total,
                                  const Tensor<uint8_t>& kept) {
  const Temporary<T> rest(tile);
  AscendC::Muls(rest, angle, -1.0f, tile.count);
  AscendC::Adds(rest, rest, total, tile.count);
  AscendC::Select(angle, kept, angle, rest, kFromTensors, tile.count);
}

// In place, from 0 to 1.
template <typename T>
__aicore__ inline void AtanOfFraction(const Tile<T>& tile, const Tensor<T>& value) {
  constexpr float kFit[] = {0.0029203598f, -0.01636652f, 0.043209426f, -0.075519934f,
                            0.10665893f,   -0.14211024f, 0.19993769f,  -0.33333153f};
  const int32_t n = tile.count;
  const Temporary<T> square(tile), fourth(tile), sum(tile);
  AscendC::Mul(square, value, value, n);
  AscendC::Mul(fourth, square, square, n);
  Polynomial(sum, square, fourth, kFit, n);
  AscendC::Mul(sum, sum, square, n);
  AscendC::MulAddDst(value, sum, value, n);
}

}  // namespace detail

template <typename T>
__aicore__ inline void Sin(const Tile<T>& tile, const AscendC::LocalTensor<T>& dst,
                           const AscendC::LocalTensor<T>& x) {
  const Temporary<T> sine(tile);
  detail::TurnedSine(tile, sine, x, 0);
  detail::TimesSignOf(tile, dst, sine, x);
}

template <typename T>
__aicore__ inline void Cos(const Tile<T>& tile, const AscendC::LocalTensor<T>& dst,
                           const AscendC::LocalTensor<T>& x) {
  const Temporary<T> cosine(tile);
  detail::TurnedSine(tile, cosine, x, 1);
  AscendC::Adds(Bits(dst), Bits(cosine), 0, tile.count);
}

// sin / cos of the reduced angle, or in an odd quadrant -cos / sin.
template <typename T>
__aicore__ inline void Tan(const Tile<T>& tile, const AscendC::LocalTensor<T>& dst,
                           const AscendC::LocalTensor<T>& x) {
  using namespace AscendC;
  const int32_t n = tile.count;
  const Temporary<T> cosine(tile), odd(tile);
  detail::ReduceAngle(tile, cosine, odd, x);
  const Temporary<T> sine(tile);
  detail::SineAndCosine(tile, sine, cosine);
  const Temporary<T> ratio(tile);
  const Mask even(tile);
  ShiftLeft(UnsignedBits(odd), UnsignedBits(odd), 31u, n);
  CompareScalar(even, Bits(odd), 0, CMPMODE::EQ, n);
  Select(ratio, even, sine, cosine, kFromTensors, n);
  Select(cosine, even, cosine, sine, kFromTensors, n);
  Div(ratio, ratio, cosine, n);
  Add(Bits(ratio), Bits(ratio), Bits(odd), n);
  detail::TimesSignOf(tile, dst, ratio, x);
}

template <typename T>
__aicore__ inline void Atan(const Tile<T>& tile, const AscendC::LocalTensor<T>& dst,
                            const AscendC::LocalTensor<T>& x) {
  using namespace AscendC;
  const int32_t n = tile.count;
  const Temporary<T> angle(tile);
  const Mask flat(tile);
  Abs(angle, x, n);
  CompareScalar(flat, angle, 1.0f, CMPMODE::LE, n);
  {
    const Temporary<T> larger(tile);
    Maxs(larger, angle, 1.0f, n);
    Mins(angle, angle, 1.0f, n);
    Div(angle, angle, larger, n);
  }
  detail::AtanOfFraction(tile, angle);
  detail::Complement(tile, angle, detail::kHalfPi, flat);
  detail::TimesSignOf(tile, dst, angle, x);
}

template <typename T>
__aicore__ inline void Atan2(const Tile<T>& tile, const AscendC::LocalTensor<T>& dst,
                             const AscendC::LocalTensor<T>& y, const AscendC::LocalTensor<T>& x) {
  using namespace AscendC;
  const int32_t n = tile.count;
  const Temporary<T> angle(tile);
  const Mask flat(tile), mask(tile);
  {
    const Temporary<T> up(tile), across(tile), larger(tile);
    Abs(up, y, n);
    Abs(across, x, n);
    Compare(flat, up, across, CMPMODE::LE, n);
    Select(angle, flat, up, across, kFromTensors, n);
    Select(larger, flat, across, up, kFromTensors, n);
    Div(angle, angle, larger, n);
    // Two zeros have the ratio 0, and two infinities 1.
    Compare(mask, up, across, CMPMODE::EQ, n);
    Mins(Bits(up), Bits(up), 1, n);
    Cast(up, Bits(up), RoundMode::CAST_RINT, n);
    Select(angle, mask, up, angle, kFromTensors, n);
  }
  detail::AtanOfFraction(tile, angle);
  detail::Complement(tile, angle, detail::kHalfPi, flat);
  npu_ops::SignBit(tile, mask, x);
  MaskNot(mask, mask, n);
  detail::Complement(tile, angle, 2 * detail::kHalfPi, mask);
  detail::TimesSignOf(tile, dst, angle, y);
}

}  // namespace npu_ops

#endif  // NPU_OPS_FUNCTIONS_TRIGONOMETRIC_H_
