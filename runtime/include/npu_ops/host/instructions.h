// The vector instructions of Ascend C that a compute stage may use, on tensors so small that the
// compiler keeps them in registers. They also take double and int64_t, which a card does not.
#ifndef NPU_OPS_HOST_INSTRUCTIONS_H_
#define NPU_OPS_HOST_INSTRUCTIONS_H_

#include "npu_ops/host/ln.h"
#include "npu_ops/host/simd.h"

#define __aicore__ __attribute__((always_inline))

namespace AscendC {
inline namespace NPU_OPS_HOST_ISA {

namespace simd = npu_ops::simd;

enum class CMPMODE { LT, GT, EQ, LE, GE, NE };
enum class SELMODE { VSEL_TENSOR_SCALAR_MODE = 1, VSEL_TENSOR_TENSOR_MODE };

template <typename T>
struct LocalTensor {
  simd::Register* registers;

  template <typename U>
  NPU_OPS_INLINE LocalTensor<U> ReinterpretCast() const {
    return {registers};
  }
};

namespace lanes {

// Sets each register of `dst` to `operation` of the same register of the sources.
template <typename T, typename Operation, typename... Sources>
NPU_OPS_INLINE void Apply(simd::Register* dst, int32_t count, Operation operation,
                          const Sources&... sources) {
  NPU_OPS_UNROLL
  for (int i = 0; i < count / simd::kLanes<T>; ++i) {
    dst[i] = (simd::Register)operation((simd::Vec<T>)sources.registers[i]...);
  }
}

// Integer arithmetic wraps, as it does on the card.
template <typename T, bool = std::is_integral_v<T>>
struct Wrapping {
  using Type = T;
};
template <typename T>
struct Wrapping<T, true> {
  using Type = std::make_unsigned_t<T>;
};

// For floats, NaN wins and -0 is below +0.
template <bool Greater, typename V>
NPU_OPS_INLINE V Extreme(V a, V b) {
  const V chosen = (Greater ? a > b : a < b) ? a : b;
  if constexpr (std::is_integral_v<std::decay_t<decltype(a[0])>>) return chosen;
  const auto a_bits = (simd::Register)a, b_bits = (simd::Register)b;
  const V tied = (V)(Greater ? a_bits & b_bits : a_bits | b_bits);
  return a != a ? a : (a == b ? tied : chosen);
}

// Every mode is false for NaN, NE included.
template <typename V>
NPU_OPS_INLINE auto Compare(V a, V b, CMPMODE mode) {
  switch (mode) {
    case CMPMODE::LT:
      return a < b;
    case CMPMODE::GT:
      return a > b;
    case CMPMODE::EQ:
      return a == b;
    case CMPMODE::LE:
      return a <= b;
    case CMPMODE::GE:
      return a >= b;
    default:
      return (a < b) | (a > b);
  }
}

template <typename Mask, typename V>
NPU_OPS_INLINE V Choose(Mask mask, V chosen, V otherwise) {
  return (simd::Vec<simd::Int<decltype(chosen[0] + 0)>>)mask != 0 ? chosen : otherwise;
}

}  // namespace lanes

#define NPU_OPS_LAMBDA(...) [=](__VA_ARGS__) __attribute__((always_inline))

#define NPU_OPS_UNARY(Name, expression)                                                           \
  template <typename T>                                                                           \
  NPU_OPS_INLINE void Name(const LocalTensor<T>& dst, const LocalTensor<T>& src, int32_t count) { \
    lanes::Apply<T>(dst.registers, count, NPU_OPS_LAMBDA(auto a) { return expression; }, src);    \
  }

#define NPU_OPS_BINARY(Name, Lane, expression)                                                    \
  template <typename T>                                                                           \
  NPU_OPS_INLINE void Name(const LocalTensor<T>& dst, const LocalTensor<T>& src0,                 \
                           const LocalTensor<T>& src1, int32_t count) {                           \
    lanes::Apply<Lane>(                                                                           \
        dst.registers, count, NPU_OPS_LAMBDA(auto a, auto b) { return expression; }, src0, src1); \
  }

#define NPU_OPS_WITH_SCALAR(Name, Lane, expression)                                               \
  template <typename T>                                                                           \
  NPU_OPS_INLINE void Name(const LocalTensor<T>& dst, const LocalTensor<T>& src, T scalar,        \
                           int32_t count) {                                                       \
    const auto b = static_cast<Lane>(scalar);                                                     \
    lanes::Apply<Lane>(dst.registers, count, NPU_OPS_LAMBDA(auto a) { return expression; }, src); \
  }

NPU_OPS_UNARY(Abs, (simd::Register)a & ~(simd::Register)simd::Splat(T{-0.0}))
NPU_OPS_UNARY(Sqrt, simd::Sqrt(a))
NPU_OPS_UNARY(Not, ~a)

NPU_OPS_BINARY(Add, typename lanes::Wrapping<T>::Type, a + b)
NPU_OPS_BINARY(Sub, typename lanes::Wrapping<T>::Type, a - b)
NPU_OPS_BINARY(Mul, typename lanes::Wrapping<T>::Type, (a * b))
NPU_OPS_BINARY(Div, T, a / b)
NPU_OPS_BINARY(Max, T, lanes::Extreme<true>(a, b))
NPU_OPS_BINARY(Min, T, lanes::Extreme<false>(a, b))
NPU_OPS_BINARY(And, T, (a & b))
NPU_OPS_BINARY(Or, T, a | b)

NPU_OPS_WITH_SCALAR(Adds, typename lanes::Wrapping<T>::Type, a + b)
NPU_OPS_WITH_SCALAR(Muls, typename lanes::Wrapping<T>::Type, (a * b))
NPU_OPS_WITH_SCALAR(Maxs, T, lanes::Extreme<true>(a, simd::Splat(b)))
NPU_OPS_WITH_SCALAR(Mins, T, lanes::Extreme<false>(a, simd::Splat(b)))
NPU_OPS_WITH_SCALAR(ShiftLeft, typename lanes::Wrapping<T>::Type, a << b)
NPU_OPS_WITH_SCALAR(ShiftRight, T, a >> b)

// One test for the whole tensor, so that the registers' long chains can be interleaved.
template <typename T>
NPU_OPS_INLINE void Ln(const LocalTensor<T>& dst, const LocalTensor<T>& src, int32_t count) {
  if (__builtin_expect(!simd::AreModerate<T>(src.registers, count / simd::kLanes<T>), 0)) {
    lanes::Apply<T>(dst.registers, count, NPU_OPS_LAMBDA(auto a) { return simd::Ln(a); }, src);
  } else {
    lanes::Apply<T>(
        dst.registers, count, NPU_OPS_LAMBDA(auto a) { return simd::LnOfNormal(a); }, src);
  }
}

// dst = dst * src0 + src1
template <typename T>
NPU_OPS_INLINE void FusedMulAdd(const LocalTensor<T>& dst, const LocalTensor<T>& src0,
                                const LocalTensor<T>& src1, int32_t count) {
  const auto operation = NPU_OPS_LAMBDA(auto a, auto b, auto c) { return simd::MulAdd(a, b, c); };
  lanes::Apply<T>(dst.registers, count, operation, dst, src0, src1);
}

// dst = src0 * src1 + dst
template <typename T>
NPU_OPS_INLINE void MulAddDst(const LocalTensor<T>& dst, const LocalTensor<T>& src0,
                              const LocalTensor<T>& src1, int32_t count) {
  const auto operation = NPU_OPS_LAMBDA(auto a, auto b, auto c) { return simd::MulAdd(a, b, c); };
  lanes::Apply<T>(dst.registers, count, operation, src0, src1, dst);
}

// dst = src * scalar + dst
template <typename T>
NPU_OPS_INLINE void Axpy(const LocalTensor<T>& dst, const LocalTensor<T>& src, T scalar,
                         int32_t count) {
  const auto b = simd::Splat(scalar);
  const auto operation = NPU_OPS_LAMBDA(auto a, auto c) { return simd::MulAdd(a, b, c); };
  lanes::Apply<T>(dst.registers, count, operation, src, dst);
}

template <typename T>
NPU_OPS_INLINE void Duplicate(const LocalTensor<T>& dst, T scalar, int32_t count) {
  lanes::Apply<T>(dst.registers, count, NPU_OPS_LAMBDA() { return simd::Splat(scalar); });
}

// The repeat form, for fill kernels: writes the lanes of each 256-byte repeat whose bit is set.
// Strides are in 32-byte blocks.
template <typename T>
inline void Duplicate(const LocalTensor<T>& dst, T scalar, uint64_t mask[], uint8_t repeats,
                      uint16_t block_stride, uint8_t repeat_stride) {
  for (int repeat = 0; repeat < repeats; ++repeat) {
    for (unsigned lane = 0; lane < 256 / sizeof(T); ++lane) {
      if ((mask[lane / 64] >> lane % 64 & 1) == 0) continue;
      const unsigned byte = lane * sizeof(T);
      const unsigned block = repeat * repeat_stride + byte / 32 * block_stride;
      simd::Store(reinterpret_cast<char*>(dst.registers) + block * 32 + byte % 32, scalar);
    }
  }
}

// A mask holds whole lanes here, where the card holds one bit for each.
template <typename T>
NPU_OPS_INLINE void Compare(const LocalTensor<uint8_t>& mask, const LocalTensor<T>& src0,
                            const LocalTensor<T>& src1, CMPMODE mode, int32_t count) {
  const auto operation = NPU_OPS_LAMBDA(auto a, auto b) { return lanes::Compare(a, b, mode); };
  lanes::Apply<T>(mask.registers, count, operation, src0, src1);
}

template <typename T>
NPU_OPS_INLINE void CompareScalar(const LocalTensor<uint8_t>& mask, const LocalTensor<T>& src,
                                  T scalar, CMPMODE mode, int32_t count) {
  const auto b = simd::Splat(scalar);
  const auto operation = NPU_OPS_LAMBDA(auto a) { return lanes::Compare(a, b, mode); };
  lanes::Apply<T>(mask.registers, count, operation, src);
}

template <typename T>
NPU_OPS_INLINE void Select(const LocalTensor<T>& dst, const LocalTensor<uint8_t>& mask,
                           const LocalTensor<T>& src0, const LocalTensor<T>& src1, SELMODE,
                           int32_t count) {
  const auto operation = NPU_OPS_LAMBDA(auto m, auto a, auto b) { return lanes::Choose(m, a, b); };
  lanes::Apply<T>(dst.registers, count, operation, mask, src0, src1);
}

template <typename T>
NPU_OPS_INLINE void Select(const LocalTensor<T>& dst, const LocalTensor<uint8_t>& mask,
                           const LocalTensor<T>& src0, T scalar, SELMODE, int32_t count) {
  const auto b = simd::Splat(scalar);
  const auto operation = NPU_OPS_LAMBDA(auto m, auto a) { return lanes::Choose(m, a, b); };
  lanes::Apply<T>(dst.registers, count, operation, mask, src0);
}

#undef NPU_OPS_WITH_SCALAR
#undef NPU_OPS_BINARY
#undef NPU_OPS_UNARY
#undef NPU_OPS_LAMBDA

}  // namespace NPU_OPS_HOST_ISA
}  // namespace AscendC

#endif  // NPU_OPS_HOST_INSTRUCTIONS_H_
