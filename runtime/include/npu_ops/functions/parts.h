// What the functions are made of. None of them counts on a multiply-add that rounds once, nor on a
// correctly rounded Div. Their polynomials are minimax fits of the function's relative error.
#ifndef NPU_OPS_FUNCTIONS_PARTS_H_
#define NPU_OPS_FUNCTIONS_PARTS_H_

#include "npu_ops/arithmetic.h"

namespace npu_ops::detail {

template <typename T>
using Tensor = AscendC::LocalTensor<T>;

// Adding this rounds a float to a whole number, and leaves that in the low bits.
constexpr float kRounder = 0x1.8p23f;

// The bits that `a` and `b` both have.
template <typename T>
__aicore__ inline void CommonBits(const Tensor<T>& dst, const Tensor<T>& a, const Tensor<T>& b,
                                  int32_t n) {
  AscendC::And(dst.template ReinterpretCast<uint16_t>(), a.template ReinterpretCast<uint16_t>(),
               b.template ReinterpretCast<uint16_t>(), n * int32_t{sizeof(T) / 2});
}

// `dst` is not `x`, here or in the next.
template <typename T>
__aicore__ inline void KeepBits(const Tensor<T>& dst, const Tensor<T>& x,
                                typename Float<T>::Unsigned bits, int32_t n) {
  AscendC::Duplicate(UnsignedBits(dst), bits, n);
  CommonBits(dst, dst, x, n);
}

// A float's first 12 digits. The rest are 12 too, so a product of any two such halves is exact.
template <typename T>
__aicore__ inline void Head(const Tensor<T>& dst, const Tensor<T>& x, int32_t n) {
  KeepBits(dst, x, 0xfffff000, n);
}

// dst = value, negated where `sign` has its sign bit.
template <typename T>
__aicore__ inline void TimesSignOf(const Tile<T>& tile, const Tensor<T>& dst,
                                   const Tensor<T>& value, const Tensor<T>& sign) {
  const Temporary<T> bit(tile);
  KeepBits(bit, sign, typename Float<T>::Unsigned{1} << (Float<T>::kWidth - 1), tile.count);
  AscendC::Add(Bits(dst), Bits(value), Bits(bit), tile.count);
}

template <typename T>
__aicore__ inline void Confine(const Tensor<T>& dst, const Tensor<T>& x, T limit, int32_t n) {
  AscendC::Mins(dst, x, limit, n);
  AscendC::Maxs(dst, dst, -limit, n);
}

// Two terms take three instructions this way, and four by Horner's rule.
template <typename T, int N>
__aicore__ inline void Polynomial(const Tensor<T>& sum, const Tensor<T>& x, const Tensor<T>& square,
                                  const float (&highest_first)[N], int32_t n) {
  AscendC::Muls(sum, N % 2 == 0 ? x : square, highest_first[0], n);
  if (N % 2 == 1) AscendC::Axpy(sum, x, highest_first[1], n);
  AscendC::Adds(sum, sum, highest_first[1 + N % 2], n);
#pragma GCC unroll 8
  for (int i = 2 + N % 2; i < N; i += 2) {
    AscendC::Mul(sum, sum, square, n);
    AscendC::Axpy(sum, x, highest_first[i], n);
    AscendC::Adds(sum, sum, highest_first[i + 1], n);
  }
}

// The same, for a caller that has no use for the square. `sum` is not `x`.
template <typename T, int N>
__aicore__ inline void PolynomialOf(const Tile<T>& tile, const Tensor<T>& sum, const Tensor<T>& x,
                                    const float (&highest_first)[N]) {
  const Temporary<T> square(tile);
  AscendC::Mul(square, x, x, tile.count);
  Polynomial(sum, x, square, highest_first, tile.count);
}

// A polynomial in (size - middle) / (size + middle), which takes every size to between -1 and 1.
template <typename T, int N>
__aicore__ inline void PolynomialOfAnySize(const Tile<T>& tile, const Tensor<T>& sum,
                                           const Tensor<T>& size, float middle,
                                           const float (&highest_first)[N]) {
  const int32_t n = tile.count;
  const Temporary<T> place(tile);
  AscendC::Mins(place, size, 1e30f, n);
  AscendC::Adds(sum, place, middle, n);
  AscendC::Adds(place, place, -middle, n);
  DivInRange<T>(place, place, sum, n);
  PolynomialOf<T>(tile, sum, place, highest_first);
}

// x = mantissa 2^exponent, exactly. The mantissa's size is between sqrt(1/2) and sqrt(2) if the
// exponent is within 126 of zero. Beyond that, the mantissa needs splitting once more.
template <typename T>
__aicore__ inline void Split(const Tile<T>& tile, const Tensor<T>& mantissa,
                             const Tensor<T>& exponent, const Tensor<T>& x) {
  using namespace AscendC;
  constexpr int32_t kRootOfHalf = 0x3f3504f3, kOne = 0x3f800000;
  const int32_t n = tile.count;
  const Temporary<T> scale(tile);
  Abs(scale, x, n);
  Adds(Bits(scale), Bits(scale), -kRootOfHalf, n);
  ShiftRight(Bits(scale), Bits(scale), 23, n);
  Confine(Bits(scale), Bits(scale), 126, n);
  Cast(exponent, Bits(scale), RoundMode::CAST_RINT, n);
  Muls(Bits(scale), Bits(scale), -(1 << 23), n);
  Adds(Bits(scale), Bits(scale), kOne, n);
  Mul(mantissa, x, scale, n);
}

}  // namespace npu_ops::detail

#endif  // NPU_OPS_FUNCTIONS_PARTS_H_
