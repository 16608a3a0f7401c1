// xlogy(x, y) = x * ln(y), but 0 where x is 0 and y is not NaN; and its gradients.
#pragma once

#include "npu_ops/arithmetic.h"

namespace npu_ops::xlogy_op {

using namespace AscendC;

// The lanes where xlogy(x, y) is 0 by definition.
template <typename T>
__aicore__ inline void MarkDefinedAsZero(const Tile<T>& tile, const LocalTensor<uint8_t>& mask,
                                         const LocalTensor<T>& x, const LocalTensor<T>& y) {
  const Mask is_number(tile);
  CompareScalar(mask, x, T{0}, CMPMODE::EQ, tile.count);
  Compare(is_number, y, y, CMPMODE::EQ, tile.count);
  MaskAnd(mask, mask, is_number, tile.count);
}

// x * ln(y), but 0 in the lanes of `zero`, which is overwritten. Ln's 1 ULP can be 2 of the
// product's, and the product rounds: within 3 ULP.
template <typename T>
__aicore__ inline void TimesLn(const LocalTensor<T>& out, const LocalTensor<T>& x,
                               const LocalTensor<T>& y, const LocalTensor<uint8_t>& zero,
                               int32_t n) {
  Ln(out, y, n);
  Mul(out, out, x, n);
  MaskNot(zero, zero, n);
  Select(out, zero, out, T{0}, kOrScalar, n);
}

struct Forward : Elementwise {
  static constexpr int kInputs = 2;

  template <typename T>
  __aicore__ static inline void Compute(const Tile<T>& tile) {
    const auto &x = tile.input[0], &y = tile.input[1];
    const Mask zero(tile);
    MarkDefinedAsZero(tile, zero, x, y);
    TimesLn(tile.output[0], x, y, zero, tile.count);
  }
};

// xlogy(grad, y), but 0 where x is 0 and y is not positive; and grad * x / y.
struct Backward : Elementwise {
  static constexpr int kInputs = 3, kOutputs = 2;

  template <typename T>
  __aicore__ static inline void Compute(const Tile<T>& tile) {
    if (tile.Wants(0)) ForX(tile);
    if (tile.Wants(1)) ForY(tile);
  }

  template <typename T>
  __aicore__ static inline void ForX(const Tile<T>& tile) {
    const auto &grad = tile.input[0], &x = tile.input[1], &y = tile.input[2];
    const Mask zero(tile), positive(tile);
    const int32_t n = tile.count;
    CompareScalar(positive, y, T{0}, CMPMODE::GT, n);
    if (All(positive, n)) {
      CompareScalar(zero, grad, T{0}, CMPMODE::EQ, n);
    } else {
      const Mask both(tile), not_positive(tile);
      CompareScalar(not_positive, y, T{0}, CMPMODE::LE, n);
      CompareScalar(both, x, T{0}, CMPMODE::EQ, n);
      MaskAnd(both, both, not_positive, n);
      MarkDefinedAsZero(tile, zero, grad, y);
      MaskOr(zero, zero, both, n);
    }
    TimesLn(tile.output[0], grad, y, zero, n);
  }

  template <typename T>
  __aicore__ static inline void ForY(const Tile<T>& tile) {
    const auto &grad = tile.input[0], &x = tile.input[1], &y = tile.input[2];
    const auto& out = tile.output[1];
    const int32_t n = tile.count;
    Mul(out, grad, x, n);
    if (tile.result_type != NPU_OPS_BFLOAT16) return Div(out, out, y, n);

    // bfloat16 is promised over its whole range, where the product can leave float32's.
    const Mask sound(tile);
    MarkNormal(tile, sound, out);
    AlsoMarkZeros(tile, sound, grad);
    AlsoMarkZeros(tile, sound, x);
    Div(out, out, y, n);
    if (All(sound, n)) return;
    const Temporary<T> root(tile);
    Abs(root, y, n);
    Sqrt(root, root, n);
    RedoWithinRange(tile, out, grad, x, root, sound);
  }
};

}  // namespace npu_ops::xlogy_op
