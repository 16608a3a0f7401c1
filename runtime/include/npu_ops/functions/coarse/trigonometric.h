// The coarse sine and cosine.
#ifndef NPU_OPS_FUNCTIONS_COARSE_TRIGONOMETRIC_H_
#define NPU_OPS_FUNCTIONS_COARSE_TRIGONOMETRIC_H_

#include "npu_ops/functions/coarse/parts.h"
#include "npu_ops/functions/trigonometric.h"

namespace npu_ops::coarse {

namespace parts {

// x = angle + k pi, with k whole for the sine and a half less for the cosine. |k| is below 2^15, so
// its product with each 8-digit piece of pi is exact. The pieces are all positive, which keeps -0.
template <bool IsCosine, typename T>
__aicore__ inline void WaveOfModerate(const Tile<T>& tile, const Tensor<T>& dst,
                                      const Tensor<T>& x) {
  using namespace AscendC;
  using npu_ops::detail::kRounder;
  constexpr float kPerPi = 0.3183098862f;
  constexpr float kTurns[] = {kPerPi, IsCosine ? 0.5f : kRounder};
  constexpr float kFit[] = {-0.00018510333f, 0.008313312f, -0.1666579f, 1.0f};
  const int32_t n = tile.count;
  const Temporary<T> rounded(tile), k(tile), angle(tile);
  Evaluate(rounded, x, x, kTurns, n);
  if (IsCosine) Adds(rounded, rounded, kRounder, n);
  Adds(k, rounded, -kRounder, n);
  if (IsCosine) Adds(k, k, -0.5f, n);
  Muls(angle, k, -0x1.92p1f, n);
  Add(angle, angle, x, n);
  Axpy(angle, k, -0x1.fap-11f, n);
  Axpy(angle, k, -0x1.54p-19f, n);
  Axpy(angle, k, -0x1.1p-29f, n);
  Axpy(angle, k, -0x1.68c234p-38f, n);
  // An odd number of half turns changes the sign.
  ShiftLeft(UnsignedBits(rounded), UnsignedBits(rounded), 31u, n);
  Add(Bits(angle), Bits(angle), Bits(rounded), n);
  const Tensor<T>&square = k, &fourth = rounded;
  Mul(square, angle, angle, n);
  Mul(fourth, square, square, n);
  Evaluate(dst, square, fourth, kFit, n);
  Mul(dst, dst, angle, n);
}

template <bool IsCosine, typename T>
__aicore__ inline void FullWave(const Tile<T>& tile, const Tensor<T>& dst, const Tensor<T>& x) {
  if constexpr (IsCosine) {
    npu_ops::Cos(tile, dst, x);
  } else {
    npu_ops::Sin(tile, dst, x);
  }
}

template <bool IsCosine, typename T>
__aicore__ inline void Wave(const Tile<T>& tile, const Tensor<T>& dst, const Tensor<T>& x) {
  if constexpr (sizeof(T) == 8) {
    FullWave<IsCosine>(tile, dst, x);
  } else {
    const int32_t n = tile.count;
    const Mask moderate(tile);
    const Temporary<T> far(tile);
    AscendC::Abs(far, x, n);
    AscendC::CompareScalar(moderate, far, 1e5f, AscendC::CMPMODE::LE, n);
    const bool are_moderate = All(moderate, n);
    if (!are_moderate) FullWave<IsCosine>(tile, far, x);
    WaveOfModerate<IsCosine>(tile, dst, x);
    if (!are_moderate) AscendC::Select(dst, moderate, dst, far, kFromTensors, n);
  }
}

}  // namespace parts

template <typename T>
__aicore__ inline void Sin(const Tile<T>& tile, const AscendC::LocalTensor<T>& dst,
                           const AscendC::LocalTensor<T>& x) {
  parts::Wave<false>(tile, dst, x);
}

template <typename T>
__aicore__ inline void Cos(const Tile<T>& tile, const AscendC::LocalTensor<T>& dst,
                           const AscendC::LocalTensor<T>& x) {
  parts::Wave<true>(tile, dst, x);
}

}  // namespace npu_ops::coarse

#endif  // NPU_OPS_FUNCTIONS_COARSE_TRIGONOMETRIC_H_
