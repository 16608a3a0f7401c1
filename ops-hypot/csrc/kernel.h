// hypot(x, y) = sqrt(x^2 + y^2), and its gradients.
//
// Each kernel has a short path for a tile in which nothing can leave the range. The careful path
// behind it scales the other lanes by a power of two, and does the same arithmetic on these.
#pragma once

#include "npu_ops/arithmetic.h"

namespace npu_ops::hypot_op {

using namespace AscendC;

// Above this, a square that has underflowed is too small to change the sum.
template <typename T>
constexpr T kLeastSum = kPowerOfTwo<T, -Float<T>::kBias * 3 / 4>;

// Not fused, so that the operands' order does not matter.
template <typename T>
__aicore__ inline void SumSquares(const Tile<T>& tile, const LocalTensor<T>& sum,
                                  const LocalTensor<T>& x, const LocalTensor<T>& y) {
  const Temporary<T> square(tile);
  Mul(sum, x, x, tile.count);
  Mul(square, y, y, tile.count);
  Add(sum, sum, square, tile.count);
}

// The scale stays 1 unless it has to change, so that a much smaller operand keeps its digits.
template <typename T>
__aicore__ inline void ChooseScale(const Tile<T>& tile, const LocalTensor<T>& scale,
                                   const LocalTensor<T>& sum) {
  constexpr int kBias = Float<T>::kBias;
  const Mask in_range(tile);
  const int32_t n = tile.count;
  Duplicate(scale, T{1}, n);
  CompareScalar(in_range, sum, Float<T>::kInfinity, CMPMODE::LT, n);
  Select(scale, in_range, scale, kPowerOfTwo<T, -kBias / 2 - 3>, kOrScalar, n);
  CompareScalar(in_range, sum, kLeastSum<T>, CMPMODE::GT, n);
  Select(scale, in_range, scale, kPowerOfTwo<T, kBias * 3 / 4>, kOrScalar, n);
}

// `second` may be `scale` itself, which is then lost.
template <typename T>
__aicore__ inline void ScaledRoot(const LocalTensor<T>& root, const LocalTensor<T>& second,
                                  const LocalTensor<T>& x, const LocalTensor<T>& y,
                                  const LocalTensor<T>& scale, int32_t n) {
  Mul(root, x, scale, n);
  Mul(root, root, root, n);
  Mul(second, y, scale, n);
  Mul(second, second, second, n);
  Add(root, root, second, n);
  SqrtInRange(root, root, n);
}

// Two roundings under the root and one after it stay within 1.5 ULP.
struct Forward : Elementwise {
  static constexpr int kInputs = 2;

  template <typename T>
  __aicore__ static inline void Compute(const Tile<T>& tile) {
    const auto& out = tile.output[0];
    const Mask ordinary(tile);
    SumSquares(tile, out, tile.input[0], tile.input[1]);
    if (tile.result_type == NPU_OPS_FLOAT16) {
      Compare(ordinary, out, out, CMPMODE::EQ, tile.count);  // its range is far inside float32's
      const bool all_numbers = All(ordinary, tile.count);
      SqrtInRange(out, out, tile.count);
      if (all_numbers) return;
    } else {
      MarkInRange(tile, ordinary, out, kLeastSum<T>);
      if (AllButZeroPairs(tile, ordinary, tile.input[0], tile.input[1])) {
        return SqrtInRange(out, out, tile.count);
      }
      RootWithinRange(tile);
    }
    LetInfinityBeatNan(tile);
  }

  template <typename T>
  __aicore__ static inline void RootWithinRange(const Tile<T>& tile) {
    using Int = typename Float<T>::Signed;
    const auto& out = tile.output[0];
    const Temporary<T> scale(tile), second(tile);
    const int32_t n = tile.count;
    ChooseScale(tile, scale, out);
    ScaledRoot(out, second, tile.input[0], tile.input[1], scale, n);
    // Negating the exponent inverts the scale exactly, which a card's Div may not.
    Muls(Bits(scale), Bits(scale), Int{-1}, n);
    Adds(Bits(scale), Bits(scale), Int{2 * Float<T>::kBias} << Float<T>::kMantissa, n);
    Mul(out, out, scale, n);
  }

  // NaN sorts above infinity, so an infinity that has to beat one is the smaller.
  template <typename T>
  __aicore__ static inline void LetInfinityBeatNan(const Tile<T>& tile) {
    const Temporary<T> smaller(tile), other(tile);
    const Mask is_infinite(tile);
    const int32_t n = tile.count;
    Abs(smaller, tile.input[0], n);
    Abs(other, tile.input[1], n);
    Min(Bits(smaller), Bits(smaller), Bits(other), n);
    CompareScalar(is_infinite, smaller, Float<T>::kInfinity, CMPMODE::EQ, n);
    Select(tile.output[0], is_infinite, smaller, tile.output[0], kFromTensors, n);
  }
};

// grad * x / hypot(x, y), and the same for y, within 4 ULP. The root is recomputed, because a
// saved one is rounded to the result's dtype and may have overflowed.
//
// If only one operand needs a gradient, the caller may overwrite the other, as torch allows. The
// other's input then holds the result, and the attribute is 0 rather than 1.
struct Backward : Elementwise {
  static constexpr int kInputs = 3, kOutputs = 2, kAttributes = 1;

  template <typename T>
  __aicore__ static inline void Compute(const Tile<T>& tile) {
    if (tile.attribute[0] == 0) return ComputeFromResult(tile);
    const auto& grad = tile.input[0];
    const Temporary<T> sum(tile);
    const Mask ordinary(tile);
    const int32_t n = tile.count;
    SumSquares(tile, sum, tile.input[1], tile.input[2]);
    MarkInRange(tile, ordinary, sum, kLeastSum<T>);
    if (tile.result_type != NPU_OPS_FLOAT16) KeepModerate(tile, ordinary, grad);
    if (!AllButZeroPairs(tile, ordinary, tile.input[1], tile.input[2])) {
      return ComputeCarefully(tile, sum, ordinary);
    }

    const auto& ratio = sum;
    SqrtInRange(ratio, sum, n);
    DivInRange(ratio, grad, ratio, n);
    if (tile.Wants(0)) Mul(tile.output[0], ratio, tile.input[1], n);
    if (tile.Wants(1)) Mul(tile.output[1], ratio, tile.input[2], n);
  }

  template <typename T>
  __aicore__ static inline void ComputeFromResult(const Tile<T>& tile) {
    for (int i = 0; i < kOutputs; ++i) {
      if (!tile.Wants(i)) continue;
      Div(tile.output[i], tile.input[1 + i], tile.input[2 - i], tile.count);
      Mul(tile.output[i], tile.output[i], tile.input[0], tile.count);
    }
  }

  // Keeps the lanes where grad is zero, or of a size that any root in range can divide.
  template <typename T>
  __aicore__ static inline void KeepModerate(const Tile<T>& tile, const LocalTensor<uint8_t>& mask,
                                             const LocalTensor<T>& grad) {
    constexpr int kExponent = Float<T>::kBias / 2 - 3;
    const Temporary<T> size(tile);
    const Mask passes(tile);
    const int32_t n = tile.count;
    Abs(size, grad, n);
    CompareScalar(passes, size, kPowerOfTwo<T, kExponent>, CMPMODE::LT, n);
    MaskAnd(mask, mask, passes, n);
    // Zero lands just under the limit, and sizes above 2^-kExponent wrap round to negative.
    constexpr T kLimit = kPowerOfTwo<T, kExponent + 2>;
    Adds(Bits(size), Bits(size), __builtin_bit_cast(typename Float<T>::Signed, kLimit) - 1, n);
    CompareScalar(passes, size, kLimit, CMPMODE::LT, n);
    MaskAnd(mask, mask, passes, n);
  }

  // (grad / root) * operand in the lanes of `grad_first`, and elsewhere (operand / root) * grad.
  template <typename T>
  __aicore__ static inline void ComputeCarefully(const Tile<T>& tile, const LocalTensor<T>& sum,
                                                 const LocalTensor<uint8_t>& grad_first) {
    const auto& grad = tile.input[0];
    const int32_t n = tile.count;
    AlsoMarkLarge(tile, grad_first, sum);
    const auto& root = sum;
    {
      const Temporary<T> scale(tile);
      ChooseScale(tile, scale, sum);
      for (int i = 0; i < kOutputs; ++i) {
        if (!tile.Wants(i)) continue;
        Select(tile.output[i], grad_first, grad, tile.input[1 + i], kFromTensors, n);
        Mul(tile.output[i], tile.output[i], scale, n);
      }
      ScaledRoot(root, scale, tile.input[1], tile.input[2], scale, n);
    }
    const Temporary<T> factor(tile);
    for (int i = 0; i < kOutputs; ++i) {
      if (!tile.Wants(i)) continue;
      Div(tile.output[i], tile.output[i], root, n);
      Select(factor, grad_first, tile.input[1 + i], grad, kFromTensors, n);
      Mul(tile.output[i], tile.output[i], factor, n);
    }
  }

  // Where grad and the root are both large, operand / root could underflow though the result does
  // not.
  template <typename T>
  __aicore__ static inline void AlsoMarkLarge(const Tile<T>& tile, const LocalTensor<uint8_t>& mask,
                                              const LocalTensor<T>& sum) {
    const Temporary<T> smaller(tile);
    const Mask large(tile);
    const int32_t n = tile.count;
    Abs(smaller, tile.input[0], n);
    Min(Bits(smaller), Bits(smaller), Bits(sum), n);
    CompareScalar(large, smaller, T{1}, CMPMODE::GE, n);
    MaskOr(mask, mask, large, n);
  }
};

}  // namespace npu_ops::hypot_op
