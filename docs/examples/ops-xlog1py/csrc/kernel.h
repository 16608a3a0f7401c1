#include "npu_ops/arithmetic.h"
#include "npu_ops/functions.h"

namespace npu_ops {
using namespace AscendC;

// x * log1p(y), but 0 where x is 0 and y is not NaN.
template <typename T>
__aicore__ inline void XLog1pY(const Tile<T>& tile, const LocalTensor<T>& x,
                               const LocalTensor<T>& y) {
  const Temporary<T> zero_or_nan(tile);
  const Mask mask(tile);
  Log1p(tile, tile.output[0], y);
  Mul(tile.output[0], tile.output[0], x, tile.count);
  Duplicate(zero_or_nan, T{0}, tile.count);
  Compare(mask, y, y, CMPMODE::EQ, tile.count);
  Select(zero_or_nan, mask, zero_or_nan, y, kFromTensors, tile.count);
  CompareScalar(mask, x, T{0}, CMPMODE::EQ, tile.count);
  Select(tile.output[0], mask, zero_or_nan, tile.output[0], kFromTensors, tile.count);
}

struct Forward : Elementwise {
  static constexpr int kInputs = 2;

  template <typename T>
  __aicore__ static inline void Compute(const Tile<T>& tile) {
    XLog1pY(tile, tile.input[0], tile.input[1]);
  }
};

}  // namespace npu_ops
