// hypot(x, y) = sqrt(x^2 + y^2), and its gradients.
#pragma once

#include "npu_ops/arithmetic.h"

namespace npu_ops::hypot_op {

using namespace AscendC;

// Two roundings under the root and one after it stay within 1.5 ULP. What keeps the squares in
// range depends on the result's dtype, since on a card the half types have few cycles to spend.
struct Forward : Elementwise {
  static constexpr int kInputs = 2, kScratch = 3, kMasks = 1;

  template <typename T>
  __aicore__ static inline void Compute(const Tile<T>& tile) {
    const auto &larger = tile.scratch[0], &smaller = tile.scratch[1], &factor = tile.scratch[2];
    const auto& out = tile.output[0];
    const auto& is_infinite = tile.mask[0];
    const int32_t n = tile.count;

    Abs(out, tile.input[0], n);
    Abs(smaller, tile.input[1], n);
    Max(Bits(larger), Bits(out), Bits(smaller), n);
    Min(Bits(smaller), Bits(out), Bits(smaller), n);
    // NaN sorts above infinity, so an infinity that has to beat one is the smaller.
    CompareScalar(is_infinite, smaller, Float<T>::kInfinity, CMPMODE::EQ, n);

    if (tile.format == NPU_OPS_FLOAT16) {
      RootOfSquares(larger, smaller, n);  // they are far inside float32's range
    } else if (tile.format == NPU_OPS_BFLOAT16) {
      // larger * sqrt(1 + ratio^2) rounds more often, which 8 bits do not show.
      Maxs(Bits(factor), Bits(larger), typename Float<T>::Signed{1}, n);  // not 0 / 0
      Div(factor, smaller, factor, n);
      Mul(factor, factor, factor, n);
      Adds(factor, factor, T{1}, n);
      Sqrt(factor, factor, n);
      Mul(larger, larger, factor, n);
    } else {
      ChooseScale(factor, out, larger, n);
      Mul(larger, larger, factor, n);
      Mul(smaller, smaller, factor, n);
      RootOfSquares(larger, smaller, n);
      Mul(larger, larger, out, n);
    }
    Select(out, is_infinite, smaller, larger, kFromTensors, n);
  }

  // Leaves the root in `a`, and b^2 in `b`.
  template <typename T>
  __aicore__ static inline void RootOfSquares(const LocalTensor<T>& a, const LocalTensor<T>& b,
                                              int32_t n) {
    Mul(b, b, b, n);
    FusedMulAdd(a, a, b, n);
    Sqrt(a, a, n);
  }

  // The exponent's top two bits cut the range in four. `inverse` is the power of two in the middle
  // of that quarter, so scaling is exact.
  template <typename T>
  __aicore__ static inline void ChooseScale(const LocalTensor<T>& scale,
                                            const LocalTensor<T>& inverse,
                                            const LocalTensor<T>& magnitude, int32_t n) {
    using Int = typename Float<T>::Signed;
    constexpr typename Float<T>::Unsigned kBelowQuarter = Float<T>::kWidth - 3;
    constexpr Int kMiddle = Int{Float<T>::kBias / 4} << Float<T>::kMantissa;
    constexpr Int kTwiceOne = Int{2 * Float<T>::kBias} << Float<T>::kMantissa;
    ShiftRight(UnsignedBits(inverse), UnsignedBits(magnitude), kBelowQuarter, n);
    ShiftLeft(UnsignedBits(inverse), UnsignedBits(inverse), kBelowQuarter, n);
    Adds(Bits(inverse), Bits(inverse), kMiddle, n);
    Muls(Bits(scale), Bits(inverse), Int{-1}, n);
    Adds(Bits(scale), Bits(scale), kTwiceOne, n);
  }
};

// grad * x / hypot(x, y), and the same for y, within 4 ULP. The root is recomputed, because a
// saved one is rounded to the result's dtype and may have overflowed.
struct Backward : Elementwise {
  static constexpr int kInputs = 3, kOutputs = 2, kScratch = 5, kMasks = 2;

  template <typename T>
  __aicore__ static inline void Compute(const Tile<T>& tile) {
    const auto &grad = tile.input[0], &x = tile.input[1], &y = tile.input[2];
    const auto &scaled_x = tile.scratch[0], &scaled_y = tile.scratch[1];
    const auto &root = tile.scratch[2], &scale = tile.scratch[3];
    const auto &in_range = tile.mask[0], &grad_first = tile.mask[1];
    const int32_t n = tile.count;
    constexpr int kBias = Float<T>::kBias;

    // A first sum of squares only tells the size. The scale stays 1 unless it has to change, so
    // that a much smaller operand keeps its digits.
    Mul(root, x, x, n);
    Mul(scale, y, y, n);
    Add(root, root, scale, n);
    Duplicate(scale, T{1}, n);
    CompareScalar(in_range, root, Float<T>::kInfinity, CMPMODE::LT, n);
    Select(scale, in_range, scale, kPowerOfTwo<T, -kBias / 2 - 3>, kOrScalar, n);
    CompareScalar(in_range, root, kPowerOfTwo<T, -kBias * 3 / 4>, CMPMODE::GT, n);
    Select(scale, in_range, scale, kPowerOfTwo<T, kBias * 3 / 4>, kOrScalar, n);

    // x / root can underflow where a large grad would bring it back, except in float16.
    const bool reorders = tile.format != NPU_OPS_FLOAT16;
    if (reorders) {
      Abs(scaled_x, grad, n);
      Min(Bits(scaled_x), Bits(scaled_x), Bits(root), n);
      CompareScalar(grad_first, scaled_x, T{1}, CMPMODE::GE, n);
    }

    Mul(scaled_x, x, scale, n);
    Mul(scaled_y, y, scale, n);
    const auto& square = tile.scratch[4];
    Mul(square, scaled_x, scaled_x, n);
    MulAddDst(square, scaled_y, scaled_y, n);
    // A wanted output is spare until its gradient is written.
    const RootDivider<T> divider{tile, root, square, in_range};
    divider.TakeRoot(tile.output[tile.Wants(0) ? 0 : 1]);
    if (reorders) Mul(scale, scale, grad, n);
    if (tile.Wants(0)) Gradient(tile, 0, divider, reorders);
    if (tile.Wants(1)) Gradient(tile, 1, divider, reorders);
  }

  // (operand / root) * grad, or where grad goes first, (grad / root) * operand.
  template <typename T>
  __aicore__ static inline void Gradient(const Tile<T>& tile, int index,
                                         const RootDivider<T>& divider, bool reorders) {
    const auto &grad = tile.input[0], &operand = tile.input[1 + index], &out = tile.output[index];
    const auto &work = tile.scratch[index], &scaled_grad = tile.scratch[3];
    const auto& grad_first = tile.mask[1];
    const int32_t n = tile.count;
    if (reorders) Select(work, grad_first, scaled_grad, work, kFromTensors, n);
    // The other gradient is either not yet written, or done with its scratch.
    divider.Divide(out, work,
                   index == 0 && tile.Wants(1) ? tile.output[1] : tile.scratch[1 - index]);
    if (reorders) Select(work, grad_first, operand, grad, kFromTensors, n);
    Mul(out, out, reorders ? work : grad, n);
  }
};

}  // namespace npu_ops::hypot_op
