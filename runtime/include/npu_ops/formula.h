// What the kernels that npu_ops.fuse writes need, besides instructions and functions.
#ifndef NPU_OPS_FORMULA_H_
#define NPU_OPS_FORMULA_H_

#include "npu_ops/arithmetic.h"
#include "npu_ops/functions.h"
#include "npu_ops/row_kernel.h"

#if defined(NPU_OPS_HOST_ISA)
#include "npu_ops/host/half.h"
#endif

namespace npu_ops {

namespace detail {

template <typename Narrow, typename T>
__aicore__ inline void CastThrough(const Tile<T>& tile, const AscendC::LocalTensor<T>& dst,
                                   const AscendC::LocalTensor<T>& x) {
  const Temporary<T> room(tile);
  const AscendC::LocalTensor<Narrow> narrow = room.template ReinterpretCast<Narrow>();
  AscendC::Cast(narrow, x, AscendC::RoundMode::CAST_RINT, tile.count);
  AscendC::Cast(dst, narrow, AscendC::RoundMode::CAST_NONE, tile.count);
}

}  // namespace detail

// The nearest number of a narrower type with that layout, ties to even. `dst` may be `x`.
template <int Mantissa, int Bias, typename T>
__aicore__ inline void RoundTo(const Tile<T>& tile, const AscendC::LocalTensor<T>& dst,
                               const AscendC::LocalTensor<T>& x) {
#if !defined(NPU_OPS_HOST_ISA)
  if constexpr (Mantissa == 10) {
    detail::CastThrough<half>(tile, dst, x);
  } else {
    detail::CastThrough<bfloat16_t>(tile, dst, x);
  }
#else
  using namespace AscendC;
  using Signed = typename Float<T>::Signed;
  using Unsigned = typename Float<T>::Unsigned;
  constexpr Unsigned kDropped = Float<T>::kMantissa - Mantissa, kTop = Float<T>::kWidth - 1;
  const int32_t n = tile.count;
  const Temporary<T> rounded(tile);
  const Mask mask(tile);
  ShiftLeft(UnsignedBits(rounded), UnsignedBits(x), kTop - kDropped, n);
  ShiftRight(UnsignedBits(rounded), UnsignedBits(rounded), kTop, n);
  Add(Bits(rounded), Bits(rounded), Bits(x), n);
  Adds(Bits(rounded), Bits(rounded), (Signed{1} << (kDropped - 1)) - 1, n);
  ShiftRight(UnsignedBits(rounded), UnsignedBits(rounded), kDropped, n);
  ShiftLeft(UnsignedBits(rounded), UnsignedBits(rounded), kDropped, n);
  if constexpr (Bias != Float<T>::kBias) {
    // What is beyond the narrow range overflows on the way up.
    Muls(rounded, rounded, kPowerOfTwo<T, Float<T>::kBias - Bias>, n);
    Muls(rounded, rounded, kPowerOfTwo<T, Bias - Float<T>::kBias>, n);
    // The last bit of this is worth as much as that of a subnormal.
    constexpr T kShifter = kPowerOfTwo<T, 1 - Bias + int{kDropped}>;
    const Temporary<T> small(tile), sign(tile);
    Abs(small, x, n);
    Sub(Bits(sign), Bits(x), Bits(small), n);
    CompareScalar(mask, small, kPowerOfTwo<T, 1 - Bias>, CMPMODE::LT, n);
    Adds(small, small, kShifter, n);
    Adds(small, small, -kShifter, n);
    Add(Bits(small), Bits(small), Bits(sign), n);
    Select(rounded, mask, small, rounded, kFromTensors, n);
  }
  Compare(mask, x, x, CMPMODE::EQ, n);
  Select(dst, mask, rounded, x, kFromTensors, n);
#endif
}

namespace detail {

// dst = 1 / x
template <typename T>
__aicore__ inline void Invert(const Tile<T>& tile, const AscendC::LocalTensor<T>& dst,
                              const AscendC::LocalTensor<T>& x) {
  const Temporary<T> one(tile);
  AscendC::Duplicate(one, T{1}, tile.count);
  AscendC::Div(dst, one, x, tile.count);
}

}  // namespace detail

template <typename T>
__aicore__ inline void RoundToBfloat16(const Tile<T>& tile, const AscendC::LocalTensor<T>& dst,
                                       const AscendC::LocalTensor<T>& x) {
#if defined(NPU_OPS_HOST_ISA)
  if constexpr (sizeof(T) == 4) {
    NPU_OPS_UNROLL
    for (int i = 0; i < simd::kTensorRegisters; ++i) {
      dst.registers[i] = (simd::Register)simd::RoundToBfloat16((simd::Vec<float>)x.registers[i]);
    }
    return;
  }
#endif
  RoundTo<7, 127>(tile, dst, x);
}

template <typename T>
__aicore__ inline void RoundToFloat16(const Tile<T>& tile, const AscendC::LocalTensor<T>& dst,
                                      const AscendC::LocalTensor<T>& x) {
#if defined(NPU_OPS_HOST_ISA)
  if constexpr (sizeof(T) == 4) {
    NPU_OPS_UNROLL
    for (int i = 0; i < simd::kTensorRegisters; i += 2) {
      const simd::Register halves = simd::Narrow<NPU_OPS_FLOAT16>(
          (simd::Vec<float>)x.registers[i], (simd::Vec<float>)x.registers[i + 1]);
      const char* const bytes = reinterpret_cast<const char*>(&halves);
      dst.registers[i] = (simd::Register)simd::Widen<NPU_OPS_FLOAT16>(bytes);
      dst.registers[i + 1] = (simd::Register)simd::Widen<NPU_OPS_FLOAT16>(bytes + simd::kBytes / 2);
    }
    return;
  }
#endif
  RoundTo<10, 15>(tile, dst, x);
}

// Only a host kernel that computes in float64 needs it.
template <typename T>
__aicore__ inline void RoundToFloat32(const Tile<T>& tile, const AscendC::LocalTensor<T>& dst,
                                      const AscendC::LocalTensor<T>& x) {
  if constexpr (sizeof(T) == 8) RoundTo<23, 127>(tile, dst, x);
}

// The nearest whole number, ties to even, of an x below 2^22 in size. A zero loses its sign.
template <typename T>
__aicore__ inline void RoundSmall(const Tile<T>& tile, const AscendC::LocalTensor<T>& dst,
                                  const AscendC::LocalTensor<T>& x) {
  constexpr T kShifter = T{1.5} * kPowerOfTwo<T, Float<T>::kMantissa>;
  AscendC::Adds(dst, x, kShifter, tile.count);
  AscendC::Adds(dst, dst, -kShifter, tile.count);
}

// x to the power of a number. As in torch, some exponents are a root, a product or a quotient,
// which is faster, and gives other results at -0 and at minus infinity.
template <bool Coarse, typename T>
__aicore__ inline void PowNumber(const Tile<T>& tile, const AscendC::LocalTensor<T>& dst,
                                 const AscendC::LocalTensor<T>& x, T exponent) {
  const int32_t n = tile.count;
  if (exponent == T{1}) {
    AscendC::Muls(dst, x, T{1}, n);
  } else if (exponent == T{-1}) {
    detail::Invert(tile, dst, x);
  } else if (exponent == T{2} || exponent == T{-2}) {
    AscendC::Mul(dst, x, x, n);
    if (exponent < 0) detail::Invert(tile, dst, dst);
  } else if (exponent == T{0.5} || exponent == T{-0.5}) {
    AscendC::Sqrt(dst, x, n);
    if (exponent < 0) detail::Invert(tile, dst, dst);
  } else if (exponent == T{3}) {
    const Temporary<T> square(tile);
    AscendC::Mul(square, x, x, n);
    AscendC::Mul(dst, square, x, n);
  } else {
    const Temporary<T> exponents(tile);
    AscendC::Duplicate(exponents, exponent, n);
    if constexpr (Coarse) {
      coarse::Pow(tile, dst, x, exponents);
    } else {
      Pow(tile, dst, x, exponents);
    }
  }
}

namespace coarse {

// a / b for a b of at least 1. On a 950 a quotient that would be subnormal is 0.
template <typename T>
__aicore__ inline void Quotient(const Tile<T>& tile, const AscendC::LocalTensor<T>& dst,
                                const AscendC::LocalTensor<T>& a,
                                const AscendC::LocalTensor<T>& b) {
  DivInRange(dst, a, b, tile.count);
}

// GELU's derivative. At x = -t it is -(t - root) e^(-t^2 / 2) times a ratio of two quadratics,
// which keeps its relative accuracy beside the root. At x = t it is 1 less that.
template <typename T>
__aicore__ inline void GeluSlope(const Tile<T>& tile, const AscendC::LocalTensor<T>& dst,
                                 const AscendC::LocalTensor<T>& x) {
  using namespace AscendC;
  const int32_t n = tile.count;
  const Temporary<T> size(tile), slope(tile), above(tile), below(tile);
  const Mask negative(tile);
  CompareScalar(negative, x, T{0}, CMPMODE::LT, n);
  Abs(size, x, n);
  Adds(slope, size, T{-0.75179152f}, n);
  Mins(size, size, T{16}, n);  // the power is already 0
  Mul(above, size, size, n);
  parts::ExpOfMultiple<parts::Range::kSmallArguments>(below, above, -0.5f, n);
  Mul(slope, slope, below, n);
  // The ratio is 1 plus a line over a quadratic.
  parts::CompleteQuadratic<T>(above, size, 3.3084446f, 3.3488143f, n);
  Muls(size, size, T{-0.28996312f}, n);
  Adds(size, size, T{-0.88989927f}, n);
  DivInRange(above, size, above, n);
  Adds(above, above, T{-0.39931299f}, n);
  Mul(slope, slope, above, n);
  Muls(above, slope, T{-1}, n);
  Adds(above, above, T{1}, n);
  Select(dst, negative, slope, above, kFromTensors, n);
}

}  // namespace coarse

// Runs another kernel's compute stage, which has one output, as a step of this one.
template <typename Kernel, typename T, typename... Inputs>
__aicore__ inline void RunAsStep(const Tile<T>& tile, const AscendC::LocalTensor<T>& dst,
                                 const Inputs&... inputs) {
  Tile<T> inner;
  int32_t index = 0;
  ((inner.input[index++] = inputs), ...);
  inner.output[0] = dst;
  inner.count = tile.count;
  inner.wanted = 1;
  inner.result_type = sizeof(T) == 4 ? NPU_OPS_FLOAT32 : NPU_OPS_FLOAT64;
#if !defined(NPU_OPS_HOST_ISA)
  for (int32_t i = 0; i < NPU_OPS_MAX_SCRATCH; ++i) inner.pool.scratch[i] = tile.pool.scratch[i];
  for (int32_t i = 0; i < NPU_OPS_MAX_MASKS; ++i) inner.pool.mask[i] = tile.pool.mask[i];
  inner.pool.scratch_taken = tile.pool.scratch_taken;
  inner.pool.masks_taken = tile.pool.masks_taken;
#endif
  Kernel::Compute(inner);
}

}  // namespace npu_ops

#endif  // NPU_OPS_FORMULA_H_
