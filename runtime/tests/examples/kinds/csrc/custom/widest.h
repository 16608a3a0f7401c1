#pragma once

#include "../aten.h"

namespace kinds {

struct Softsign : Elementwise {
  template <typename T>
  __aicore__ static inline void Compute(const Tile<T>& tile) {
    Abs(tile.output[0], tile.input[0], tile.count);
    Adds(tile.output[0], tile.output[0], T{1}, tile.count);
    Div(tile.output[0], tile.input[0], tile.output[0], tile.count);
  }
};

// As many operands and results as a custom op may have, and an attribute of each type.
struct Widest : Elementwise {
  static constexpr int kInputs = 8, kOutputs = 4, kAttributes = 3;

  template <typename T>
  __aicore__ static inline void Compute(const Tile<T>& tile) {
    const auto *x = tile.input, *out = tile.output;
    const int32_t n = tile.count;
    const Mask greater(tile);
    Mul(out[0], x[0], x[1], n);
    Muls(out[0], out[0], tile.attribute[0], n);
    Compare(greater, x[0], x[7], CMPMODE::GT, n);
    Duplicate(out[1], T{1}, n);
    Select(out[1], greater, out[1], T{0}, kOrScalar, n);
    Mul(out[2], x[2], x[3], n);
    Mul(out[2], out[2], x[4], n);
    Muls(out[2], out[2], tile.attribute[1], n);
    Mul(out[3], x[5], x[6], n);
    Mul(out[3], out[3], x[7], n);
    if (tile.attribute[2] != 0) Muls(out[3], out[3], T{-1}, n);
  }
};

struct WidestBackward : Elementwise {
  static constexpr int kInputs = 3 + 8, kOutputs = 8, kAttributes = 3;

  template <typename T>
  __aicore__ static inline void Compute(const Tile<T>& tile) {
    Product<0, 2>(tile, tile.input[0], tile.attribute[0]);
    Product<2, 5>(tile, tile.input[1], tile.attribute[1]);
    Product<5, 8>(tile, tile.input[2], tile.attribute[2] != 0 ? T{-1} : T{1});
  }

  // The gradients of `factor` times the operands from First up to End.
  template <int First, int End, typename T>
  __aicore__ static inline void Product(const Tile<T>& tile, const LocalTensor<T>& grad, T factor) {
    for (int i = First; i < End; ++i) {
      if (!tile.Wants(i)) continue;
      Muls(tile.output[i], grad, factor, tile.count);
      for (int other = First; other < End; ++other) {
        if (other != i) Mul(tile.output[i], tile.output[i], tile.input[3 + other], tile.count);
      }
    }
  }
};

}  // namespace kinds
