// Coarse exponentials, logarithms and powers.
#ifndef NPU_OPS_FUNCTIONS_COARSE_EXPONENTIAL_H_
#define NPU_OPS_FUNCTIONS_COARSE_EXPONENTIAL_H_

#include "npu_ops/functions/coarse/parts.h"
#include "npu_ops/functions/powers.h"

namespace npu_ops::coarse {

template <typename T>
__aicore__ inline void Exp(const Tile<T>& tile, const AscendC::LocalTensor<T>& dst,
                           const AscendC::LocalTensor<T>& x) {
  parts::ExpOfMultiple<parts::Range::kWhole>(dst, x, 1.0f, tile.count);
}

// e^x with all its bits. On a 950 a power that would be subnormal is 0.
template <typename T>
__aicore__ inline void FineExp(const Tile<T>& tile, const AscendC::LocalTensor<T>& dst,
                               const AscendC::LocalTensor<T>& x) {
  if constexpr (parts::kOnHost) {
    AscendC::Exp(dst, x, tile.count);
  } else {
    coarse::Exp(tile, dst, x);
  }
}

template <typename T>
__aicore__ inline void Exp2(const Tile<T>& tile, const AscendC::LocalTensor<T>& dst,
                            const AscendC::LocalTensor<T>& x) {
  parts::ExpOfMultiple<parts::Range::kWhole>(dst, x, 0.6931472f, tile.count);
}

template <typename T>
__aicore__ inline void Ln(const Tile<T>& tile, const AscendC::LocalTensor<T>& dst,
                          const AscendC::LocalTensor<T>& x) {
  parts::LnOfAny(dst, x, tile.count);
}

template <typename T>
__aicore__ inline void Log2(const Tile<T>& tile, const AscendC::LocalTensor<T>& dst,
                            const AscendC::LocalTensor<T>& x) {
  parts::LnOfAny(dst, x, tile.count);
  AscendC::Muls(dst, dst, T{1.442695041f}, tile.count);
}

template <typename T>
__aicore__ inline void Log10(const Tile<T>& tile, const AscendC::LocalTensor<T>& dst,
                             const AscendC::LocalTensor<T>& x) {
  parts::LnOfAny(dst, x, tile.count);
  AscendC::Muls(dst, dst, T{0.4342944819f}, tile.count);
}

template <typename T>
__aicore__ inline void Expm1(const Tile<T>& tile, const AscendC::LocalTensor<T>& dst,
                             const AscendC::LocalTensor<T>& x) {
  const Temporary<T> far(tile);
  parts::ExpOfMultiple<parts::Range::kLargeResults>(far, x, 1.0f, tile.count);
  AscendC::Adds(far, far, T{-1}, tile.count);
  if constexpr (parts::kOnHost) {  // its exponential is coarse too, so the series goes further
    constexpr float kSeries[] = {1 / 24.0f, 1 / 6.0f, 0.5f, 1.0f};
    parts::SeriesNearZero(tile, dst, x, far, T{0.2f}, kSeries);
  } else {
    constexpr float kSeries[] = {0.5f, 1.0f};
    parts::SeriesNearZero(tile, dst, x, far, T{0.01f}, kSeries);
  }
}

template <typename T>
__aicore__ inline void Log1p(const Tile<T>& tile, const AscendC::LocalTensor<T>& dst,
                             const AscendC::LocalTensor<T>& x) {
  constexpr float kSeries[] = {-0.5f, 1.0f};
  const Temporary<T> far(tile);
  AscendC::Adds(far, x, T{1}, tile.count);
  parts::LnInRange(far, far, tile.count);
  parts::SeriesNearZero(tile, dst, x, far, T{0.005f}, kSeries);
}

// On a card, (e^2x - 1) / (e^2x + 1), or x itself where that would cancel.
template <typename T>
__aicore__ inline void Tanh(const Tile<T>& tile, const AscendC::LocalTensor<T>& dst,
                            const AscendC::LocalTensor<T>& x) {
  if constexpr (parts::kOnHost) {
    constexpr float kAbove[] = {77.31193f, 676.6323f};
    constexpr float kBelow[] = {0.036509197f, 11.770066f, 302.81345f, 676.6391f};
    parts::SaturatingRatio(tile, dst, x, T{6.3f}, kAbove, kBelow);
  } else {
    using namespace AscendC;
    const int32_t n = tile.count;
    const Temporary<T> above(tile), below(tile);
    const Mask small(tile);
    Abs(above, x, n);
    CompareScalar(small, above, 0.006f, CMPMODE::LT, n);
    Mins(above, x, 10.0f, n);
    parts::ExpOfMultiple<parts::Range::kSmallArguments>(above, above, 2.0f, n);
    Adds(below, above, 1.0f, n);
    Adds(above, above, -1.0f, n);
    DivInRange(above, above, below, n);
    Select(dst, small, x, above, kFromTensors, n);
  }
}

// e^(y ln |x|). The product can be 88, so this needs the logarithm in full.
template <typename T>
__aicore__ inline void Pow(const Tile<T>& tile, const AscendC::LocalTensor<T>& dst,
                           const AscendC::LocalTensor<T>& x, const AscendC::LocalTensor<T>& y) {
  if constexpr (sizeof(T) == 8) {
    npu_ops::Pow(tile, dst, x, y);
  } else {
    using namespace AscendC;
    const int32_t n = tile.count;
    const bool ordinary = npu_ops::detail::AreOrdinaryPowers(tile, x, y);
    const Temporary<T> power(tile);
    if (ordinary) {
      if constexpr (parts::kOnHost) {
        AscendC::Ln(power, x, n);
      } else {
        parts::LnInRange(power, x, n);
      }
      Mul(power, power, y, n);
      return coarse::Exp(tile, dst, power);
    }
    Abs(power, x, n);
    AscendC::Ln(power, power, n);
    {
      const Temporary<T> factor(tile);
      // For x = -1 the logarithm is 0, and an infinite y would make the product NaN.
      npu_ops::detail::Confine(factor, y, 0x1p40f, n);
      Mul(power, power, factor, n);
    }
    coarse::Exp(tile, power, power);
    npu_ops::detail::MendPower(tile, power, x, y);
    Adds(Bits(dst), Bits(power), 0, n);
  }
}

}  // namespace npu_ops::coarse

#endif  // NPU_OPS_FUNCTIONS_COARSE_EXPONENTIAL_H_
