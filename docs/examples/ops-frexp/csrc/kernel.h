#include "npu_ops/arithmetic.h"

namespace npu_ops {
using namespace AscendC;

// x = mantissa * 2^exponent, exactly. The runtime stores the second output as int32.
struct Forward : Elementwise {
  static constexpr int kOutputs = 2;

  template <typename T>
  __aicore__ static inline void Compute(const Tile<T>& tile) {
    using Int = typename Float<T>::Signed;
    constexpr typename Float<T>::Unsigned kShift = Float<T>::kMantissa;
    constexpr Int kHalf = Float<T>::kBias - 1;  // the exponent field of 0.5
    const auto &x = tile.input[0], &mantissa = tile.output[0], &exponent = tile.output[1];
    const Temporary<T> size(tile), field(tile);
    const Mask chosen(tile);
    const int32_t n = tile.count;

    // Subnormals are scaled by 2^64 first.
    Abs(size, x, n);
    CompareScalar(chosen, size, kPowerOfTwo<T, 1 - Float<T>::kBias>, CMPMODE::GE, n);
    Muls(mantissa, x, kPowerOfTwo<T, 64>, n);
    Select(mantissa, chosen, x, mantissa, kFromTensors, n);
    Duplicate(exponent, T{-kHalf}, n);
    Select(exponent, chosen, exponent, T{-kHalf - 64}, kOrScalar, n);

    Abs(field, mantissa, n);
    ShiftRight(UnsignedBits(field), UnsignedBits(field), kShift, n);
    Cast(size, Bits(field), RoundMode::CAST_RINT, n);
    Add(exponent, exponent, size, n);
    Adds(Bits(field), Bits(field), -kHalf, n);
    ShiftLeft(UnsignedBits(field), UnsignedBits(field), kShift, n);
    Sub(Bits(mantissa), Bits(mantissa), Bits(field), n);

    // x / x is 1 except for zeros, infinities and NaN, which stay as they are.
    Div(size, x, x, n);
    Compare(chosen, size, size, CMPMODE::EQ, n);
    Select(mantissa, chosen, mantissa, x, kFromTensors, n);
    Select(exponent, chosen, exponent, T{0}, kOrScalar, n);
  }
};

}  // namespace npu_ops
