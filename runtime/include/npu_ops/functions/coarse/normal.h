// The coarse error function, and what is made from the normal distribution's tail.
#ifndef NPU_OPS_FUNCTIONS_COARSE_NORMAL_H_
#define NPU_OPS_FUNCTIONS_COARSE_NORMAL_H_

#include "npu_ops/functions/coarse/parts.h"

namespace npu_ops::coarse {

namespace parts {

// The chance that a normal variable exceeds `size`, which is finite and not negative, as
// e^P(size) / Q(size). The fit ends where that underflows, and P goes on falling. `tail` is not
// `size`.
template <typename T>
__aicore__ inline void NormalTail(const Tile<T>& tile, const Tensor<T>& tail,
                                  const Tensor<T>& size) {
  constexpr float kExponent[] = {-7.243816e-06f, 0.0004019563f, -0.5102206f, 0.18551244f,
                                 0.5222932f};
  const int32_t n = tile.count;
  const Temporary<T> divisor(tile);
  AscendC::Mul(divisor, size, size, n);
  Evaluate(tail, size, divisor, kExponent, n);
  ExpOfMultiple<Range::kSmallArguments>(tail, tail, 1.0f, n);
  CompleteQuadratic<T>(divisor, size, 3.3112967f, 3.371954f, n);
  DivInRange(tail, tail, divisor, n);
}

constexpr float kEndOfTail = 16;  // the tail is already 0

}  // namespace parts

template <typename T>
__aicore__ inline void Erf(const Tile<T>& tile, const AscendC::LocalTensor<T>& dst,
                           const AscendC::LocalTensor<T>& x) {
  constexpr float kAbove[] = {6.2329707f, 38.061844f};
  constexpr float kBelow[] = {0.11695729f, 3.158831f, 16.742807f, 33.733017f};
  parts::SaturatingRatio(tile, dst, x, T{2.95f}, kAbove, kBelow);
}

// The chance that a normal variable is below x.
template <typename T>
__aicore__ inline void NormalCdf(const Tile<T>& tile, const AscendC::LocalTensor<T>& dst,
                                 const AscendC::LocalTensor<T>& x) {
  const int32_t n = tile.count;
  const Temporary<T> size(tile), tail(tile);
  AscendC::Abs(size, x, n);
  AscendC::Mins(size, size, T{parts::kEndOfTail}, n);
  parts::NormalTail(tile, tail, size);
  // For a positive x this is 1 - tail. For a negative one it is 1 + x - tail, which is below the
  // tail.
  AscendC::Adds(dst, x, T{1}, n);
  AscendC::Mins(dst, dst, T{1}, n);
  AscendC::Sub(dst, dst, tail, n);
  parts::Larger(dst, dst, tail, n);
}

template <typename T>
__aicore__ inline void Erfc(const Tile<T>& tile, const AscendC::LocalTensor<T>& dst,
                            const AscendC::LocalTensor<T>& x) {
  AscendC::Muls(dst, x, T{-1.414213562f}, tile.count);
  coarse::NormalCdf(tile, dst, dst);
  AscendC::Muls(dst, dst, T{2}, tile.count);
}

// x NormalCdf(x), which is max(x, 0) less |x| times the tail beyond |x|.
template <typename T>
__aicore__ inline void Gelu(const Tile<T>& tile, const AscendC::LocalTensor<T>& dst,
                            const AscendC::LocalTensor<T>& x) {
  const int32_t n = tile.count;
  const Temporary<T> size(tile), tail(tile);
  AscendC::Mins(size, x, T{parts::kEndOfTail}, n);  // as in torch, -inf gives NaN
  AscendC::Abs(size, size, n);
  parts::NormalTail(tile, tail, size);
  parts::RampPlusProduct(dst, x, T{-1}, tail, size, n);
}

}  // namespace npu_ops::coarse

#endif  // NPU_OPS_FUNCTIONS_COARSE_NORMAL_H_
