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

// Marks the lanes of `value` that are above `lowest`, which is normal, and below half the largest
// number. Adding 1 to the exponent turns all above into NaN or negative, so one comparison does.
template <typename T>
__aicore__ inline void MarkInRange(const Tile<T>& tile, const AscendC::LocalTensor<uint8_t>& mask,
                                   const AscendC::LocalTensor<T>& value, T lowest) {
  const Temporary<T> doubled(tile);
  AscendC::Adds(Bits(doubled), Bits(value), typename Float<T>::Signed{1} << Float<T>::kMantissa,
                tile.count);
  AscendC::CompareScalar(mask, doubled, 2 * lowest, AscendC::CMPMODE::GT, tile.count);
}

// Marks the lanes where `value` has neither overflowed nor underflowed, and is not zero.
template <typename T>
__aicore__ inline void MarkNormal(const Tile<T>& tile, const AscendC::LocalTensor<uint8_t>& mask,
                                  const AscendC::LocalTensor<T>& value) {
  const Temporary<T> size(tile);
  AscendC::Abs(size, value, tile.count);
  MarkInRange(tile, mask, size, kPowerOfTwo<T, 1 - Float<T>::kBias>);
}

// Adds to `mask` the lanes where `value` is zero.
template <typename T>
__aicore__ inline void AlsoMarkZeros(const Tile<T>& tile, const AscendC::LocalTensor<uint8_t>& mask,
                                     const AscendC::LocalTensor<T>& value) {
  const Mask zero(tile);
  AscendC::CompareScalar(zero, value, T{0}, AscendC::CMPMODE::EQ, tile.count);
  MaskOr(mask, mask, zero, tile.count);
}

// Whether every lane is marked, once those where both `x` and `y` are zero have been added. Padding
// and ReLU make many of those. A test holds a card up, so only the host makes one beforehand.
template <typename T>
__aicore__ inline bool AllButZeroPairs(const Tile<T>& tile,
                                       const AscendC::LocalTensor<uint8_t>& mask,
                                       const AscendC::LocalTensor<T>& x,
                                       const AscendC::LocalTensor<T>& y) {
#if defined(NPU_OPS_HOST_ISA)
  if (All(mask, tile.count)) return true;
#endif
  const Temporary<T> either(tile);
  AscendC::Or(either.template ReinterpretCast<uint16_t>(), x.template ReinterpretCast<uint16_t>(),
              y.template ReinterpretCast<uint16_t>(), tile.count * int32_t{sizeof(T) / 2});
  AlsoMarkZeros(tile, mask, either);
  return All(mask, tile.count);
}

namespace detail {

// Sqrt of one source, or Div of two.
template <typename T, typename... Divisor>
__aicore__ inline void WithoutSubnormals(const AscendC::LocalTensor<T>& dst, int32_t count,
                                         const AscendC::LocalTensor<T>& a, const Divisor&... b) {
#if defined(NPU_OPS_HOST_ISA)
  if constexpr (sizeof...(b) == 0) {
    AscendC::Sqrt(dst, a, count);
  } else {
    AscendC::Div(dst, a, b..., count);
  }
#elif defined(NPU_OPS_PIPELINE_ORDERED_H_)
  AscendC::OrderedForms::Issue(false, dst, count, a, b...);
#else
  checked::Issue({}, sizeof...(b) == 0 ? NPU_OPS_OP_SQRT : NPU_OPS_OP_DIV, {dst, a, b...}, count,
                 2);
#endif
}

// size = (sqrt|a| sqrt|b| / root)^2, with the sign of `value`.
template <typename T>
__aicore__ inline void SquareOfRoots(const AscendC::LocalTensor<T>& size,
                                     const AscendC::LocalTensor<T>& spare,
                                     const AscendC::LocalTensor<T>& value,
                                     const AscendC::LocalTensor<T>& a,
                                     const AscendC::LocalTensor<T>& b,
                                     const AscendC::LocalTensor<T>& root, int32_t n) {
  using namespace AscendC;
  Abs(size, a, n);
  Sqrt(size, size, n);
  Abs(spare, b, n);
  Sqrt(spare, spare, n);
  Mul(size, size, spare, n);
  Div(size, size, root, n);
  Mul(size, size, size, n);

  constexpr typename Float<T>::Unsigned kSignBit = Float<T>::kWidth - 1;
  ShiftRight(UnsignedBits(spare), UnsignedBits(value), kSignBit, n);
  ShiftLeft(UnsignedBits(spare), UnsignedBits(spare), kSignBit, n);
  Add(Bits(size), Bits(size), Bits(spare), n);
}

}  // namespace detail

// Sqrt and Div where no operand or result is subnormal, which spares a 950 the search for one.
template <typename T>
__aicore__ inline void SqrtInRange(const AscendC::LocalTensor<T>& dst,
                                   const AscendC::LocalTensor<T>& a, int32_t count) {
  detail::WithoutSubnormals(dst, count, a);
}

template <typename T>
__aicore__ inline void DivInRange(const AscendC::LocalTensor<T>& dst,
                                  const AscendC::LocalTensor<T>& a,
                                  const AscendC::LocalTensor<T>& b, int32_t count) {
  detail::WithoutSubnormals(dst, count, a, b);
}

// `value` holds a * b / c up to sign, worked out in a way that may have overflowed or underflowed
// in between. Outside the lanes of `sound`, this redoes it as (sqrt|a| sqrt|b| / sqrt|c|)^2, where
// nothing can, and keeps its sign and its NaNs. That costs some float32 ULPs, so it is for
// bfloat16, which has float32's range and precision to spare. `root` holds sqrt|c|.
template <typename T>
__aicore__ inline void RedoWithinRange(const Tile<T>& tile, const AscendC::LocalTensor<T>& value,
                                       const AscendC::LocalTensor<T>& a,
                                       const AscendC::LocalTensor<T>& b,
                                       const AscendC::LocalTensor<T>& root,
                                       const AscendC::LocalTensor<uint8_t>& sound) {
  const Temporary<T> redone(tile), spare(tile);
  const Mask redo(tile), unsound(tile);
  const int32_t n = tile.count;
  detail::SquareOfRoots(redone, spare, value, a, b, root, n);
  AscendC::Compare(redo, value, value, AscendC::CMPMODE::EQ, n);
  MaskNot(unsound, sound, n);
  MaskAnd(redo, redo, unsound, n);
  AscendC::Select(value, redo, redone, value, kFromTensors, n);
}

}  // namespace npu_ops

#endif  // NPU_OPS_ARITHMETIC_H_
