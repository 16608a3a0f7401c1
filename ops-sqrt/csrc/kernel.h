// The square root, and its gradient.
#pragma once

#include "npu_ops/kernel.h"

namespace npu_ops::sqrt_op {

using namespace AscendC;

// One instruction, so it is as accurate as that instruction: correctly rounded on the host.
struct Forward : Elementwise {
  template <typename T>
  __aicore__ static inline void Compute(const Tile<T>& tile) {
    Sqrt(tile.output[0], tile.input[0], tile.count);
  }
};

// grad / (2 * result), with one rounding.
struct Backward : Elementwise {
  static constexpr int kInputs = 2;

  template <typename T>
  __aicore__ static inline void Compute(const Tile<T>& tile) {
    const auto &grad = tile.input[0], &result = tile.input[1], &out = tile.output[0];
    Add(out, result, result, tile.count);
    Div(out, grad, out, tile.count);
  }
};

}  // namespace npu_ops::sqrt_op
