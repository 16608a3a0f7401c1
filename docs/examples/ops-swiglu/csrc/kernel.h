#include "npu_ops/functions.h"

namespace npu_ops {
using namespace AscendC;

struct Forward : Elementwise {
  static constexpr int kInputs = 2;

  template <typename T>
  __aicore__ static inline void Compute(const Tile<T>& tile) {
    const auto &gate = tile.input[0], &value = tile.input[1], &out = tile.output[0];
    Sigmoid(tile, out, gate);
    Mul(out, out, gate, tile.count);
    Mul(out, out, value, tile.count);
  }
};

// With s = sigmoid(gate), the derivative of gate * s is s + gate * s * (1 - s).
struct Backward : Elementwise {
  static constexpr int kInputs = 3, kOutputs = 2;

  template <typename T>
  __aicore__ static inline void Compute(const Tile<T>& tile) {
    const auto &grad = tile.input[0], &gate = tile.input[1], &value = tile.input[2];
    const Temporary<T> s(tile), silu(tile);
    const int32_t n = tile.count;
    Sigmoid(tile, s, gate);
    Mul(silu, s, gate, n);
    if (tile.Wants(1)) Mul(tile.output[1], silu, grad, n);
    if (!tile.Wants(0)) return;
    const auto& out = tile.output[0];
    Muls(out, s, T{-1}, n);
    Adds(out, out, T{1}, n);
    FusedMulAdd(out, silu, s, n);
    Mul(out, out, value, n);
    Mul(out, out, grad, n);
  }
};

}  // namespace npu_ops
