#pragma once

#include <npu_ops/arithmetic.h>

namespace kinds {

using namespace AscendC;
using namespace npu_ops;

// `value` where x is positive, and `value` times the slope elsewhere.
template <typename T>
__aicore__ inline void Leak(const Tile<T>& tile, const LocalTensor<T>& value,
                            const LocalTensor<T>& x) {
  const Mask positive(tile);
  CompareScalar(positive, x, T{0}, CMPMODE::GT, tile.count);
  Muls(tile.output[0], value, tile.attribute[0], tile.count);
  Select(tile.output[0], positive, value, tile.output[0], kFromTensors, tile.count);
}

struct LeakyRelu : Elementwise {
  static constexpr int kAttributes = 1;

  template <typename T>
  __aicore__ static inline void Compute(const Tile<T>& tile) {
    Leak(tile, tile.input[0], tile.input[0]);
  }
};

struct LeakyReluBackward : Elementwise {
  static constexpr int kInputs = 2, kAttributes = 1;

  template <typename T>
  __aicore__ static inline void Compute(const Tile<T>& tile) {
    Leak(tile, tile.input[0], tile.input[1]);
  }
};

struct Logit : Elementwise {
  static constexpr int kAttributes = 1;

  template <typename T>
  __aicore__ static inline void Compute(const Tile<T>& tile) {
    const auto &x = tile.input[0], &out = tile.output[0];
    const Temporary<T> rest(tile);
    const T eps = tile.attribute[0];
    const int32_t n = tile.count;
    Muls(out, x, T{1}, n);
    if (eps >= 0) {  // None is NaN
      const Mask low(tile);
      Mins(out, out, 1 - eps, n);
      Duplicate(rest, eps, n);
      CompareScalar(low, x, eps, CMPMODE::LT, n);
      Select(out, low, rest, out, kFromTensors, n);
    }
    Muls(rest, out, T{-1}, n);
    Adds(rest, rest, T{1}, n);
    Div(out, out, rest, n);
    Ln(out, out, n);
  }
};

struct Greater : Elementwise {
  static constexpr int kInputs = 2;

  template <typename T>
  __aicore__ static inline void Compute(const Tile<T>& tile) {
    const Mask greater(tile);
    Compare(greater, tile.input[0], tile.input[1], CMPMODE::GT, tile.count);
    Duplicate(tile.output[0], T{1}, tile.count);
    Select(tile.output[0], greater, tile.output[0], T{0}, kOrScalar, tile.count);
  }
};

struct NextAfter : Elementwise {
  static constexpr int kInputs = 2;

  template <typename T>
  __aicore__ static inline void Compute(const Tile<T>& tile) {
    using Int = typename Float<T>::Signed;
    const auto &x = tile.input[0], &y = tile.input[1], &out = tile.output[0];
    const Temporary<T> up(tile), down(tile);
    const Mask mask(tile);
    const int32_t n = tile.count;
    const bool half = tile.result_type == NPU_OPS_FLOAT16;
    const Int step = half ? 1 << 13 : tile.result_type == NPU_OPS_BFLOAT16 ? 1 << 16 : 1;

    // Scaled like this, float16's subnormals are float32's, and its infinity follows its largest.
    Abs(out, x, n);
    if (half) Mins(out, out, T{65536}, n);
    if (half) Muls(out, out, kPowerOfTwo<T, -112>, n);
    Adds(Bits(up), Bits(out), step, n);
    Adds(Bits(down), Bits(out), -step, n);
    if (half) Muls(up, up, kPowerOfTwo<T, 112>, n);
    if (half) Muls(down, down, kPowerOfTwo<T, 112>, n);

    const Temporary<T> negated(tile);
    Muls(negated, up, T{-1}, n);
    CompareScalar(mask, x, T{0}, CMPMODE::GT, n);
    Select(out, mask, down, negated, kFromTensors, n);  // the next one below
    Muls(negated, down, T{-1}, n);
    CompareScalar(mask, x, T{0}, CMPMODE::LT, n);
    Select(up, mask, negated, up, kFromTensors, n);  // the next one above
    Compare(mask, x, y, CMPMODE::LT, n);
    Select(out, mask, up, out, kFromTensors, n);
    Compare(mask, x, y, CMPMODE::NE, n);  // false for NaN
    Select(out, mask, out, y, kFromTensors, n);
    Compare(mask, x, x, CMPMODE::EQ, n);
    Select(out, mask, out, x, kFromTensors, n);
  }
};

}  // namespace kinds
