#include "npu_ops/kernel.h"

namespace npu_ops {
using namespace AscendC;

// `points` are x1, y1, x2 and y2.
template <typename T, typename Tensor>
__aicore__ inline void Measure(const Tile<T>& tile, const Tensor* points, const LocalTensor<T>& dx,
                               const LocalTensor<T>& dy, const LocalTensor<T>& length) {
  Sub(dx, points[0], points[2], tile.count);
  Sub(dy, points[1], points[3], tile.count);
  Duplicate(length, tile.attribute[0], tile.count);
  MulAddDst(length, dx, dx, tile.count);
  MulAddDst(length, dy, dy, tile.count);
  Sqrt(length, length, tile.count);
}

struct Forward : Elementwise {
  static constexpr int kInputs = 4, kAttributes = 1;

  template <typename T>
  __aicore__ static inline void Compute(const Tile<T>& tile) {
    const Temporary<T> dx(tile), dy(tile);
    Measure(tile, tile.input, dx, dy, tile.output[0]);
  }
};

struct Backward : Elementwise {
  static constexpr int kInputs = 5, kOutputs = 4, kAttributes = 1;

  template <typename T>
  __aicore__ static inline void Compute(const Tile<T>& tile) {
    const Temporary<T> dx(tile), dy(tile), scale(tile);
    Measure(tile, tile.input + 1, dx, dy, scale);
    Div(scale, tile.input[0], scale, tile.count);
    if (tile.Wants(0)) Mul(tile.output[0], dx, scale, tile.count);
    if (tile.Wants(1)) Mul(tile.output[1], dy, scale, tile.count);
    Muls(scale, scale, T{-1}, tile.count);
    if (tile.Wants(2)) Mul(tile.output[2], dx, scale, tile.count);
    if (tile.Wants(3)) Mul(tile.output[3], dy, scale, tile.count);
  }
};

}  // namespace npu_ops
