// Kernels as a generator writes them: long chains that make much of one ULP.
#include "npu_ops/arithmetic.h"
#include "npu_ops/functions.h"

namespace formulas {

using namespace AscendC;
using namespace npu_ops;

// The gradient of silu(gate) * value for gate, in which 1 - sigmoid cancels beside an infinity.
template <typename T>
__aicore__ inline void SwigluGradient(const Tile<T>& tile, const LocalTensor<T>& out) {
  const Temporary<T> sigmoid(tile);
  const int32_t n = tile.count;
  Muls(sigmoid, tile.input[0], T{-1}, n);
  Exp(sigmoid, sigmoid, n);
  Adds(sigmoid, sigmoid, T{1}, n);
  Duplicate(out, T{1}, n);
  Div(sigmoid, out, sigmoid, n);
  Sub(out, out, sigmoid, n);
  Mul(out, out, tile.input[0], n);
  Adds(out, out, T{1}, n);
  Mul(out, out, sigmoid, n);
  Mul(out, out, tile.input[1], n);
}

template <typename T>
__aicore__ inline void Gelu(const Tile<T>& tile, const LocalTensor<T>& out) {
  const auto& x = tile.input[0];
  const int32_t n = tile.count;
  Mul(out, x, x, n);
  Muls(out, out, T{0.0356774f}, n);
  Adds(out, out, T{0.7978846f}, n);
  Mul(out, out, x, n);
  Tanh(tile, out, out);
  Adds(out, out, T{1}, n);
  Mul(out, out, x, n);
  Muls(out, out, T{0.5}, n);
}

template <typename T>
__aicore__ inline void Mish(const Tile<T>& tile, const LocalTensor<T>& out) {
  Exp(out, tile.input[0], tile.count);
  Log1p(tile, out, out);
  Tanh(tile, out, out);
  Mul(out, out, tile.input[0], tile.count);
}

// Input 2 is a bool.
template <typename T>
__aicore__ inline void Focal(const Tile<T>& tile, const LocalTensor<T>& out) {
  const Temporary<T> chance(tile), miss(tile);
  const Mask positive(tile);
  const int32_t n = tile.count;
  Sigmoid(tile, chance, tile.input[0]);
  Muls(miss, chance, T{-1}, n);
  Adds(miss, miss, T{1}, n);
  CompareScalar(positive, tile.input[2], T{0}, CMPMODE::GT, n);
  Select(out, positive, chance, miss, kFromTensors, n);
  Select(miss, positive, miss, chance, kFromTensors, n);
  Ln(out, out, n);
  Mul(miss, miss, miss, n);
  Mul(out, out, miss, n);
  Muls(out, out, tile.attribute[0], n);
}

struct All : Elementwise {
  static constexpr int kInputs = 3, kOutputs = 4, kAttributes = 1;

  template <typename T>
  __aicore__ static inline void Compute(const Tile<T>& tile) {
    if (tile.Wants(0)) Focal(tile, tile.output[0]);
    if (tile.Wants(1)) Gelu(tile, tile.output[1]);
    if (tile.Wants(2)) Mish(tile, tile.output[2]);
    if (tile.Wants(3)) SwigluGradient(tile, tile.output[3]);
  }
};

}  // namespace formulas
