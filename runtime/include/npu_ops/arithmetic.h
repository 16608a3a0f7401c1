// Pieces of Ascend C that compute stages share.
#ifndef NPU_OPS_ARITHMETIC_H_
#define NPU_OPS_ARITHMETIC_H_

#include "npu_ops/kernel.h"

namespace npu_ops {

constexpr auto kFromTensors = AscendC::SELMODE::VSEL_TENSOR_TENSOR_MODE;
constexpr auto kOrScalar = AscendC::SELMODE::VSEL_TENSOR_SCALAR_MODE;

// The layout of a compute type.
template <typename T>
struct Float;

template <>
struct Float<float> {
  using Signed = int32_t;
  using Unsigned = uint32_t;
  static constexpr int kWidth = 32, kMantissa = 23, kBias = 127;
  static constexpr float kInfinity = __builtin_inff();
};

#if defined(NPU_OPS_HOST_ISA)
template <>
struct Float<double> {
  using Signed = int64_t;
  using Unsigned = uint64_t;
  static constexpr int kWidth = 64, kMantissa = 52, kBias = 1023;
  static constexpr double kInfinity = __builtin_inf();
};
#endif

template <typename T, int Exponent>
constexpr T kPowerOfTwo = __builtin_bit_cast(
    T, typename Float<T>::Signed{Float<T>::kBias + Exponent} << Float<T>::kMantissa);

// A tensor's bits as integers. Floats without a sign order the same way, with NaN on top.
template <typename T>
__aicore__ inline AscendC::LocalTensor<typename Float<T>::Signed> Bits(
    const AscendC::LocalTensor<T>& tensor) {
  return tensor.template ReinterpretCast<typename Float<T>::Signed>();
}

template <typename T>
__aicore__ inline AscendC::LocalTensor<typename Float<T>::Unsigned> UnsignedBits(
    const AscendC::LocalTensor<T>& tensor) {
  return tensor.template ReinterpretCast<typename Float<T>::Unsigned>();
}

// Divides by a square root. A card's Sqrt and Div may each be over an ULP off, which adds up, so
// for float32 results they get a Newton step there. It leaves a correctly rounded value alone.
// The mask and `spare` are overwritten.
template <typename T>
struct RootDivider {
  using Tensor = AscendC::LocalTensor<T>;

  const Tile<T>& tile;
  const Tensor& root;
  const Tensor& square;  // normal, zero, infinite or NaN; overwritten
  const AscendC::LocalTensor<uint8_t>& mask;

  __aicore__ inline void TakeRoot(const Tensor& spare) const {
    using namespace AscendC;
    const int32_t n = tile.count;
    Sqrt(root, square, n);
    if (!Refines()) return;
    Muls(spare, root, T{-1}, n);
    FusedMulAdd(spare, root, square, n);
    // Flipping the bits gives between -4 and -4.5 over the root, so a step never goes too far.
    Not(square.template ReinterpretCast<uint16_t>(), root.template ReinterpretCast<uint16_t>(),
        n * static_cast<int32_t>(sizeof(T) / 2));
    Step(root, spare, T{-0.11f});
  }

  __aicore__ inline void Divide(const Tensor& quotient, const Tensor& dividend,
                                const Tensor& spare) const {
    using namespace AscendC;
    Div(quotient, dividend, root, tile.count);
    if (!Refines()) return;
    Muls(spare, quotient, T{-1}, tile.count);
    FusedMulAdd(spare, root, dividend, tile.count);
    Step(quotient, spare, T{-0.22f});
  }

 private:
  __aicore__ inline bool Refines() const {
#if defined(NPU_OPS_HOST_ISA)
    return false;
#else
    return tile.format == NPU_OPS_FLOAT32;
#endif
  }

  // NE is false for NaN, and then the negative weight adds -0: infinities and signed zeros stay.
  __aicore__ inline void Step(const Tensor& value, const Tensor& residual, T weight) const {
    using namespace AscendC;
    Mul(residual, residual, square, tile.count);
    CompareScalar(mask, residual, T{0}, CMPMODE::NE, tile.count);
    Select(residual, mask, residual, T{0}, kOrScalar, tile.count);
    Axpy(value, residual, weight, tile.count);
  }
};

// `value` holds a * b / c up to sign, worked out in a way that may have overflowed or underflowed
// in between. This redoes it as (sqrt|a| sqrt|b| / sqrt|c|)^2, where nothing can, and keeps its
// sign and its NaNs. That costs some float32 ULPs, so it is for bfloat16, which has float32's range
// and precision to spare. `root` holds sqrt|c|. Overwrites scratch 0 and 1, and mask 0.
template <typename T>
__aicore__ inline void RedoWithinRange(const Tile<T>& tile, const AscendC::LocalTensor<T>& value,
                                       const AscendC::LocalTensor<T>& a,
                                       const AscendC::LocalTensor<T>& b,
                                       const AscendC::LocalTensor<T>& root) {
  using namespace AscendC;
  const auto &size = tile.scratch[0], &sign = tile.scratch[1];
  const auto& mask = tile.mask[0];
  const int32_t n = tile.count;
  Abs(size, a, n);
  Sqrt(size, size, n);
  Abs(sign, b, n);
  Sqrt(sign, sign, n);
  Mul(size, size, sign, n);
  Div(size, size, root, n);
  Mul(size, size, size, n);

  constexpr typename Float<T>::Unsigned kSignBit = Float<T>::kWidth - 1;
  ShiftRight(UnsignedBits(sign), UnsignedBits(value), kSignBit, n);
  ShiftLeft(UnsignedBits(sign), UnsignedBits(sign), kSignBit, n);
  Add(Bits(size), Bits(size), Bits(sign), n);
  Compare(mask, value, value, CMPMODE::EQ, n);
  Select(value, mask, size, value, kFromTensors, n);
}

}  // namespace npu_ops

#endif  // NPU_OPS_ARITHMETIC_H_
