// Signs, rounding and the remainder, none of which has any error.
#ifndef NPU_OPS_FUNCTIONS_EXACT_H_
#define NPU_OPS_FUNCTIONS_EXACT_H_

#include "npu_ops/functions/parts.h"

namespace npu_ops {

template <typename T>
__aicore__ inline void SignBit(const Tile<T>& tile, const AscendC::LocalTensor<uint8_t>& mask,
                               const AscendC::LocalTensor<T>& x) {
  using Signed = typename Float<T>::Signed;
  const Temporary<T> sign(tile);
  AscendC::ShiftRight(Bits(sign), Bits(x), Signed{Float<T>::kWidth - 1}, tile.count);
  AscendC::CompareScalar(mask, Bits(sign), Signed{-1}, AscendC::CMPMODE::EQ, tile.count);
}

template <typename T>
__aicore__ inline void CopySign(const Tile<T>& tile, const AscendC::LocalTensor<T>& dst,
                                const AscendC::LocalTensor<T>& magnitude,
                                const AscendC::LocalTensor<T>& sign) {
  const Temporary<T> size(tile);
  AscendC::Abs(size, magnitude, tile.count);
  detail::TimesSignOf(tile, dst, size, sign);
}

namespace detail {

// Through the integers, which lose the sign of zero. A number too large for them is whole already.
template <typename T>
__aicore__ inline void ToWhole(const Tile<T>& tile, const Tensor<T>& dst, const Tensor<T>& x,
                               AscendC::RoundMode mode) {
  using namespace AscendC;
  const int32_t n = tile.count;
#if defined(NPU_OPS_HOST_ISA)
  if constexpr (sizeof(T) == 4) {
    if (simd::CanRound(mode)) return WholeNumbers(dst, x, mode);
  }
#endif
  const Temporary<T> whole(tile);
  const Mask small(tile);
  Abs(whole, x, n);
  CompareScalar(small, whole, kPowerOfTwo<T, Float<T>::kMantissa>, CMPMODE::LT, n);
  Cast(Bits(whole), x, mode, n);
  Cast(whole, Bits(whole), RoundMode::CAST_RINT, n);
  Select(whole, small, whole, x, kFromTensors, n);
  Abs(whole, whole, n);
  TimesSignOf(tile, dst, whole, x);
}

}  // namespace detail

template <typename T>
__aicore__ inline void Floor(const Tile<T>& tile, const AscendC::LocalTensor<T>& dst,
                             const AscendC::LocalTensor<T>& x) {
  detail::ToWhole(tile, dst, x, AscendC::RoundMode::CAST_FLOOR);
}

template <typename T>
__aicore__ inline void Ceil(const Tile<T>& tile, const AscendC::LocalTensor<T>& dst,
                            const AscendC::LocalTensor<T>& x) {
  detail::ToWhole(tile, dst, x, AscendC::RoundMode::CAST_CEIL);
}

template <typename T>
__aicore__ inline void Trunc(const Tile<T>& tile, const AscendC::LocalTensor<T>& dst,
                             const AscendC::LocalTensor<T>& x) {
  detail::ToWhole(tile, dst, x, AscendC::RoundMode::CAST_TRUNC);
}

// Ties go to even.
template <typename T>
__aicore__ inline void Round(const Tile<T>& tile, const AscendC::LocalTensor<T>& dst,
                             const AscendC::LocalTensor<T>& x) {
  detail::ToWhole(tile, dst, x, AscendC::RoundMode::CAST_RINT);
}

namespace detail {

// rest = rest mod divisor, for a quotient below 2^10. It is estimated low, and so is right or one
// short. Either way each product and difference that is kept is exact.
template <typename T>
__aicore__ inline void TakeMultiples(const Tile<T>& tile, const Tensor<T>& rest,
                                     const Tensor<T>& divisor, const Tensor<uint8_t>& mask) {
  using namespace AscendC;
  const int32_t n = tile.count;
  const Temporary<T> quotient(tile), head(tile), tail(tile);
  Div(quotient, rest, divisor, n);
  Muls(quotient, quotient, 1 - 0x1p-20f, n);
  Cast(Bits(quotient), quotient, RoundMode::CAST_TRUNC, n);
  Cast(quotient, Bits(quotient), RoundMode::CAST_RINT, n);
  Head(head, divisor, n);
  Sub(tail, divisor, head, n);
  Mul(head, head, quotient, n);
  Mul(tail, tail, quotient, n);
  Sub(rest, rest, head, n);
  Sub(head, rest, tail, n);
  Sub(rest, rest, divisor, n);
  Sub(rest, rest, tail, n);
  Compare(mask, head, divisor, CMPMODE::LT, n);
  Select(rest, mask, head, rest, kFromTensors, n);
}

}  // namespace detail

// Long division, at least eight binary digits a round. A lane that is done stays as it is.
template <typename T>
__aicore__ inline void Fmod(const Tile<T>& tile, const AscendC::LocalTensor<T>& dst,
                            const AscendC::LocalTensor<T>& x, const AscendC::LocalTensor<T>& y) {
  using namespace AscendC;
  constexpr int kMostRounds = 40;  // floats span 277 digits
  const int32_t n = tile.count;
  const Temporary<T> rest(tile), divisor(tile), mantissa(tile), shifted(tile);
  const Mask mask(tile);
  Abs(rest, x, n);
  Abs(divisor, y, n);
  CompareScalar(mask, divisor, 0.0f, CMPMODE::GT, n);
  Select(divisor, mask, divisor, __builtin_nanf(""), kOrScalar, n);
  detail::Split(tile, mantissa, shifted, divisor);
  detail::Split(tile, mantissa, shifted, mantissa);
  Muls(mantissa, mantissa, 0x1p-8f, n);
  for (int round = 0; round < kMostRounds; ++round) {
    detail::KeepBits(shifted, rest, 0x7f800000, n);
    Mul(shifted, shifted, mantissa, n);
    Max(shifted, shifted, divisor, n);
    detail::TakeMultiples(tile, rest, shifted, mask);
    Compare(mask, rest, divisor, CMPMODE::GE, n);
    MaskNot(mask, mask, n);
    if (All(mask, n)) break;
  }
  Abs(shifted, x, n);
  Compare(mask, shifted, divisor, CMPMODE::LT, n);  // an infinite divisor has left NaN
  Select(rest, mask, shifted, rest, kFromTensors, n);
  detail::TimesSignOf(tile, dst, rest, x);
}

}  // namespace npu_ops

#endif  // NPU_OPS_FUNCTIONS_EXACT_H_
