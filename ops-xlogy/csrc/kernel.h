// xlogy(x, y) = x * ln(y), but 0 where x is 0 and y is not NaN; and its gradients.
#pragma once

#include "npu_ops/arithmetic.h"

namespace npu_ops::xlogy_op {

using namespace AscendC;

// Ln's 1 ULP can be 2 of the product's, and the product rounds: within 3 ULP.
// `zero` holds zeros, and is overwritten.
template <typename T>
__aicore__ inline void XLogY(const Tile<T>& tile, const LocalTensor<T>& x, const LocalTensor<T>& y,
                             const LocalTensor<T>& zero) {
  const auto& out = tile.output[0];
  const Mask mask(tile);
  const int32_t n = tile.count;
  Ln(out, y, n);
  Mul(out, out, x, n);
  Compare(mask, y, y, CMPMODE::EQ, n);
  Select(zero, mask, zero, y, kFromTensors, n);
  CompareScalar(mask, x, T{0}, CMPMODE::EQ, n);
  Select(out, mask, zero, out, kFromTensors, n);
}

struct Forward : Elementwise {
  static constexpr int kInputs = 2;

  template <typename T>
  __aicore__ static inline void Compute(const Tile<T>& tile) {
    const Temporary<T> zero(tile);
    Duplicate(zero, T{0}, tile.count);
    XLogY(tile, tile.input[0], tile.input[1], zero);
  }
};

// xlogy(grad, y), but 0 where x is 0 and y is not positive; and grad * x / y.
struct Backward : Elementwise {
  static constexpr int kInputs = 3, kOutputs = 2, kScratch = 3, kMasks = 1;

  template <typename T>
  __aicore__ static inline void Compute(const Tile<T>& tile) {
    const auto &grad = tile.input[0], &x = tile.input[1], &y = tile.input[2];
    const int32_t n = tile.count;
    if (tile.Wants(0)) {
      const auto &zero = tile.scratch[0], &factor = tile.scratch[1];
      const auto& mask = tile.mask[0];
      Duplicate(zero, T{0}, n);
      CompareScalar(mask, x, T{0}, CMPMODE::EQ, n);
      Select(factor, mask, y, T{1}, kOrScalar, n);
      CompareScalar(mask, factor, T{0}, CMPMODE::LE, n);
      Select(factor, mask, zero, grad, kFromTensors, n);
      XLogY(tile, factor, y, zero);
    }
    if (!tile.Wants(1)) return;

    const auto &out = tile.output[1], &root = tile.scratch[2];
    Mul(out, grad, x, n);
    Div(out, out, y, n);
    if (tile.format == NPU_OPS_BFLOAT16) {
      Abs(root, y, n);
      Sqrt(root, root, n);
      RedoWithinRange(tile, out, grad, x, root);
    }
  }
};

}  // namespace npu_ops::xlogy_op
