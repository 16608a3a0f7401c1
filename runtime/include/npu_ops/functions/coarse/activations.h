// The coarse sigmoid, and its integral.
#ifndef NPU_OPS_FUNCTIONS_COARSE_ACTIVATIONS_H_
#define NPU_OPS_FUNCTIONS_COARSE_ACTIVATIONS_H_

#include "npu_ops/functions/coarse/parts.h"

namespace npu_ops::coarse {

// e^x / (e^x + 1).
template <typename T>
__aicore__ inline void Sigmoid(const Tile<T>& tile, const AscendC::LocalTensor<T>& dst,
                               const AscendC::LocalTensor<T>& x) {
  const int32_t n = tile.count;
  const Temporary<T> divisor(tile);
  AscendC::Mins(dst, x, T{20}, n);  // the result is already 1
  parts::ExpOfMultiple<parts::Range::kSmallArguments>(dst, dst, 1.0f, n);
  AscendC::Adds(divisor, dst, T{1}, n);
  DivInRange(dst, dst, divisor, n);
}

// ln(1 + e^x).
template <typename T>
__aicore__ inline void Softplus(const Tile<T>& tile, const AscendC::LocalTensor<T>& dst,
                                const AscendC::LocalTensor<T>& x) {
  const int32_t n = tile.count;
  const Temporary<T> power(tile), sum(tile);
  if constexpr (parts::kOnHost) {
    // max(x, 0) + ln(1 + e^-|x|), whose logarithm needs only a polynomial.
    constexpr float kFit[] = {-0.024733435f, 0.1035901f,  -0.21240221f,
                              0.32622546f,   -0.4995394f, 1.0f};
    AscendC::Abs(power, x, n);
    parts::ExpOfMultiple<parts::Range::kSmallArguments>(power, power, -1.0f, n);
    parts::Evaluate(sum, power, power, kFit, n);
    parts::RampPlusProduct(dst, x, T{1}, sum, power, n);
  } else {
    // ln u with u = 1 + e^x, plus what rounding u took from e^x. Beyond 8 the result is x.
    const Temporary<T> kept(tile);
    AscendC::Mins(power, x, 8.0f, n);
    parts::ExpOfMultiple<parts::Range::kSmallArguments>(power, power, 1.0f, n);
    AscendC::Adds(sum, power, 1.0f, n);
    AscendC::Adds(kept, sum, -1.0f, n);
    AscendC::Sub(power, power, kept, n);
    parts::LnInRange(sum, sum, n);
    AscendC::Add(sum, sum, power, n);
    AscendC::Max(dst, sum, x, n);
  }
}

}  // namespace npu_ops::coarse

#endif  // NPU_OPS_FUNCTIONS_COARSE_ACTIVATIONS_H_
