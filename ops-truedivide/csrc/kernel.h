// x / y, and its gradients.
#pragma once

#include "npu_ops/arithmetic.h"

namespace npu_ops::true_divide_op {

using namespace AscendC;

// A real division, by a number too: multiplying by a reciprocal would round twice.
struct Forward : Elementwise {
  static constexpr int kInputs = 2;

  template <typename T>
  __aicore__ static inline void Compute(const Tile<T>& tile) {
    Div(tile.output[0], tile.input[0], tile.input[1], tile.count);
  }
};

// grad / y and -grad * (x / y / y): three roundings at most.
struct Backward : Elementwise {
  static constexpr int kInputs = 3, kOutputs = 2, kScratch = 3, kMasks = 1;
  // x's gradient does not need x, so callers may overwrite it.
  static constexpr uint32_t kReads[] = {0b101, 0b111};

  template <typename T>
  __aicore__ static inline void Compute(const Tile<T>& tile) {
    const auto &grad = tile.input[0], &x = tile.input[1], &y = tile.input[2];
    const int32_t n = tile.count;
    if (tile.Wants(0)) Div(tile.output[0], grad, y, n);
    if (!tile.Wants(1)) return;

    const auto& out = tile.output[1];
    const auto& divisor = tile.scratch[2];
    Div(out, x, y, n);
    const bool squares = tile.format == NPU_OPS_FLOAT32;
    if (squares) DivideOnceWherePossible(tile, out, divisor);
    Div(out, out, squares ? divisor : y, n);
    Mul(out, out, grad, n);
    Muls(out, out, T{-1}, n);
    if (tile.format == NPU_OPS_BFLOAT16) {
      Abs(divisor, y, n);
      RedoWithinRange(tile, out, grad, x, divisor);
    }
  }

  // A card's Div may be an ULP worse than its Mul, so where y * y is normal, take x / (y * y).
  template <typename T>
  __aicore__ static inline void DivideOnceWherePossible(const Tile<T>& tile,
                                                        const LocalTensor<T>& dividend,
                                                        const LocalTensor<T>& divisor) {
    const auto &x = tile.input[1], &y = tile.input[2], &finite_square = tile.scratch[0];
    const auto& mask = tile.mask[0];
    const int32_t n = tile.count;
    Mul(divisor, y, y, n);
    CompareScalar(mask, divisor, Float<T>::kInfinity, CMPMODE::LT, n);
    Select(finite_square, mask, divisor, T{0}, kOrScalar, n);
    CompareScalar(mask, finite_square, kPowerOfTwo<T, 1 - Float<T>::kBias>, CMPMODE::GE, n);
    Select(dividend, mask, x, dividend, kFromTensors, n);
    Select(divisor, mask, divisor, y, kFromTensors, n);
  }
};

}  // namespace npu_ops::true_divide_op
