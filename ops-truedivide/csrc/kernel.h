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
  static constexpr int kInputs = 3, kOutputs = 2;
  // x's gradient does not need x, so callers may overwrite it.
  static constexpr uint32_t kReads[] = {0b101, 0b111};

  template <typename T>
  __aicore__ static inline void Compute(const Tile<T>& tile) {
    const auto &grad = tile.input[0], &x = tile.input[1], &y = tile.input[2];
    const int32_t n = tile.count;
    if (tile.Wants(0)) Div(tile.output[0], grad, y, n);
    if (!tile.Wants(1)) return;

    const auto& out = tile.output[1];
    Div(out, x, y, n);
    Div(out, out, y, n);
    if (tile.result_type != NPU_OPS_BFLOAT16) return MultiplyAndNegate(out, grad, n);

    // bfloat16 is promised over its whole range, where the quotients can leave float32's.
    const Mask sound(tile);
    MarkNormal(tile, sound, out);
    AlsoMarkZeros(tile, sound, x);
    MultiplyAndNegate(out, grad, n);
    if (All(sound, n)) return;
    const Temporary<T> root(tile);
    Abs(root, y, n);
    RedoWithinRange(tile, out, grad, x, root, sound);
  }

  template <typename T>
  __aicore__ static inline void MultiplyAndNegate(const LocalTensor<T>& value,
                                                  const LocalTensor<T>& factor, int32_t n) {
    Mul(value, value, factor, n);
    Muls(value, value, T{-1}, n);
  }
};

}  // namespace npu_ops::true_divide_op
