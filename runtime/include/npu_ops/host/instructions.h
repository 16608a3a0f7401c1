// The vector instructions of Ascend C that a compute stage may use, on tensors so small that the
// compiler keeps them in registers. They also take double and int64_t, which a card does not.
#ifndef NPU_OPS_HOST_INSTRUCTIONS_H_
#define NPU_OPS_HOST_INSTRUCTIONS_H_

#include "npu_ops/host/casts.h"
#include "npu_ops/host/marks.h"
#include "npu_ops/host/sqrt.h"
#include "npu_ops/instruction_table.h"

#define __aicore__ __attribute__((always_inline))

namespace AscendC {
inline namespace NPU_OPS_HOST_ISA {

namespace simd = npu_ops::simd;
namespace lanes = npu_ops::lanes;

template <typename T>
struct LocalTensor {
  simd::Register* registers;

  template <typename U>
  NPU_OPS_INLINE LocalTensor<U> ReinterpretCast() const {
    return {registers};
  }
};

namespace detail {

// A scalar takes the tensor's type, so that 0.5f serves float64 too.
template <typename T>
using Scalar = typename std::common_type<T>::type;

// Sets each register of `dst` to `operation` of the same register of the sources.
template <typename T, typename Operation, typename... Sources>
NPU_OPS_INLINE void Apply(simd::Register* dst, int32_t count, Operation operation,
                          const Sources&... sources) {
  NPU_OPS_UNROLL
  for (int i = 0; i < count / simd::kLanes<T>; ++i) {
    dst[i] = (simd::Register)operation((simd::Vec<T>)sources.registers[i]...);
  }
}

#define NPU_OPS_LAMBDA(...) [=](__VA_ARGS__) __attribute__((always_inline))

template <typename Row, typename T, typename... Sources>
NPU_OPS_INLINE void Map(const LocalTensor<T>& dst, int32_t count, const Sources&... sources) {
  // A mask holds whole lanes here, where the card holds one bit for each. So the count of its
  // 16-bit words, which And, Or and Not take, falls short of it.
  if constexpr (sizeof(T) == 2) {
    constexpr int32_t kWhole = simd::kTensorRegisters * simd::kLanes<T>;
    if (count < kWhole) count = kWhole;
  }
  // One test for the whole tensor, so that the registers' long chains can be interleaved.
  if constexpr (std::is_same_v<Row, lanes::Ln>) {
    if (__builtin_expect(simd::AreModerate<T>(sources.registers..., count / simd::kLanes<T>), 1)) {
      return Apply<T>(
          dst.registers, count, NPU_OPS_LAMBDA(auto a) { return simd::LnOfNormal(a); }, sources...);
    }
  }
#if defined(NPU_OPS_IS_avx512)
  // The divider takes half of the registers while the multipliers take the rest.
  if constexpr (std::is_same_v<Row, lanes::Sqrt>) {
    constexpr int kHalf = simd::kTensorRegisters / 2;
    if (__builtin_expect(simd::AreModerate<T>(sources.registers + kHalf..., kHalf), 1)) {
      NPU_OPS_UNROLL
      for (int i = 0; i < simd::kTensorRegisters; ++i) {
        const auto x = simd::Vec<T>(sources.registers[i]...);
        dst.registers[i] = (simd::Register)(i < kHalf ? simd::Sqrt(x) : simd::SqrtOfModerate(x));
      }
      return;
    }
  }
#endif
  Apply<T>(dst.registers, count, NPU_OPS_LAMBDA(auto... a) { return Row::Of(a...); }, sources...);
}

template <typename Row, typename T, typename... Sources>
NPU_OPS_INLINE void MapWith(T scalar, const LocalTensor<T>& dst, int32_t count,
                            const Sources&... sources) {
  Apply<T>(
      dst.registers, count, NPU_OPS_LAMBDA(auto... a) { return Row::Of(a..., scalar); },
      sources...);
}

}  // namespace detail

#define NPU_OPS_DEFINE(Name, body, ...)                                                       \
  template <typename T>                                                                       \
  NPU_OPS_INLINE void Name(const LocalTensor<T>& dst, const LocalTensor<T>& a, __VA_ARGS__) { \
    detail::body;                                                                             \
  }
#define NPU_OPS_Unary(Name) NPU_OPS_DEFINE(Name, Map<lanes::Name>(dst, count, a), int32_t count)
#define NPU_OPS_Binary(Name) \
  NPU_OPS_DEFINE(Name, Map<lanes::Name>(dst, count, a, b), const LocalTensor<T>& b, int32_t count)
#define NPU_OPS_BinaryInto(Name)                                                         \
  NPU_OPS_DEFINE(Name, Map<lanes::Name>(dst, count, dst, a, b), const LocalTensor<T>& b, \
                 int32_t count)
#define NPU_OPS_Scalar(Name) \
  NPU_OPS_DEFINE(Name, MapWith<lanes::Name>(s, dst, count, a), detail::Scalar<T> s, int32_t count)
#define NPU_OPS_ScalarInto(Name)                                                         \
  NPU_OPS_DEFINE(Name, MapWith<lanes::Name>(s, dst, count, dst, a), detail::Scalar<T> s, \
                 int32_t count)
#define NPU_OPS_Own(Name)
#define NPU_OPS_ROW(Name, OPCODE, number, form, ...) NPU_OPS_##form(Name)
NPU_OPS_INSTRUCTIONS(NPU_OPS_ROW)
#undef NPU_OPS_ROW
#undef NPU_OPS_Own
#undef NPU_OPS_ScalarInto
#undef NPU_OPS_Scalar
#undef NPU_OPS_BinaryInto
#undef NPU_OPS_Binary
#undef NPU_OPS_Unary
#undef NPU_OPS_DEFINE

template <typename T>
NPU_OPS_INLINE void Duplicate(const LocalTensor<T>& dst, detail::Scalar<T> scalar, int32_t count) {
  detail::Apply<T>(dst.registers, count, NPU_OPS_LAMBDA() { return simd::Splat(scalar); });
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

template <typename T>
NPU_OPS_INLINE void Compare(const LocalTensor<uint8_t>& mask, const LocalTensor<T>& src0,
                            const LocalTensor<T>& src1, CMPMODE mode, int32_t count) {
  NPU_OPS_UNROLL
  for (int i = 0; i < count / simd::kLanes<T>; ++i) {
    lanes::Mark(mask.registers[i], (simd::Vec<T>)src0.registers[i], (simd::Vec<T>)src1.registers[i],
                mode);
  }
}

template <typename T>
NPU_OPS_INLINE void CompareScalar(const LocalTensor<uint8_t>& mask, const LocalTensor<T>& src,
                                  detail::Scalar<T> scalar, CMPMODE mode, int32_t count) {
  NPU_OPS_UNROLL
  for (int i = 0; i < count / simd::kLanes<T>; ++i) {
    lanes::Mark(mask.registers[i], (simd::Vec<T>)src.registers[i], simd::Splat(scalar), mode);
  }
}

template <typename T>
NPU_OPS_INLINE void Select(const LocalTensor<T>& dst, const LocalTensor<uint8_t>& mask,
                           const LocalTensor<T>& src0, const LocalTensor<T>& src1, SELMODE,
                           int32_t count) {
  NPU_OPS_UNROLL
  for (int i = 0; i < count / simd::kLanes<T>; ++i) {
    dst.registers[i] = lanes::Choose<T>(mask.registers[i], src0.registers[i], src1.registers[i]);
  }
}

template <typename T>
NPU_OPS_INLINE void Select(const LocalTensor<T>& dst, const LocalTensor<uint8_t>& mask,
                           const LocalTensor<T>& src0, detail::Scalar<T> scalar, SELMODE,
                           int32_t count) {
  NPU_OPS_UNROLL
  for (int i = 0; i < count / simd::kLanes<T>; ++i) {
    dst.registers[i] =
        lanes::Choose<T>(mask.registers[i], src0.registers[i], (simd::Register)simd::Splat(scalar));
  }
}

template <typename To, typename From>
NPU_OPS_INLINE void Cast(const LocalTensor<To>& dst, const LocalTensor<From>& src, RoundMode mode,
                         int32_t count) {
  constexpr bool kToInteger = std::is_floating_point_v<From> && std::is_same_v<To, simd::Int<From>>;
  static_assert(kToInteger || (std::is_floating_point_v<To> && std::is_same_v<From, simd::Int<To>>),
                "a compute stage casts only between T and int32_t, or the integer as wide as T");
  const auto operation = NPU_OPS_LAMBDA(auto a) {
    if constexpr (kToInteger) {
      return simd::ToInteger(a, mode);
    } else {
      return simd::FromInteger<To>(a, mode);
    }
  };
  detail::Apply<From>(dst.registers, count, operation, src);
}

// Between float64 and int32, which fill half as many registers.
NPU_OPS_INLINE void Cast(const LocalTensor<int32_t>& dst, const LocalTensor<double>& src,
                         RoundMode mode, int32_t count) {
  using Narrow = simd::Vec<int32_t, simd::kBytes / 2>;
  NPU_OPS_UNROLL
  for (int i = 0; i < count / simd::kLanes<double>; ++i) {
    auto wide = simd::ToInteger((simd::Vec<double>)src.registers[i], mode);
    wide = lanes::Mins::Of(lanes::Maxs::Of(wide, INT32_MIN), INT32_MAX);
    simd::Store(reinterpret_cast<char*>(dst.registers) + i * sizeof(Narrow),
                __builtin_convertvector(wide, Narrow));
  }
}

NPU_OPS_INLINE void Cast(const LocalTensor<double>& dst, const LocalTensor<int32_t>& src, RoundMode,
                         int32_t count) {
  using Narrow = simd::Vec<int32_t, simd::kBytes / 2>;
  NPU_OPS_UNROLL
  for (int i = count / simd::kLanes<double> - 1; i >= 0; --i) {  // backwards, to work in place
    const auto narrow =
        simd::Load<Narrow>(reinterpret_cast<char*>(src.registers) + i * sizeof(Narrow));
    dst.registers[i] = (simd::Register) __builtin_convertvector(narrow, simd::Vec<double>);
  }
}

// The host's own, for a mode that simd::CanRound. A card goes through the integers.
NPU_OPS_INLINE void WholeNumbers(const LocalTensor<float>& dst, const LocalTensor<float>& src,
                                 RoundMode mode) {
  constexpr int32_t kCount = simd::kTensorRegisters * simd::kLanes<float>;
  detail::Apply<float>(
      dst.registers, kCount, NPU_OPS_LAMBDA(auto a) { return simd::Round(a, mode); }, src);
}

#undef NPU_OPS_LAMBDA

// The host has one pipe, and only the checker prints.
template <pipe_t>
NPU_OPS_INLINE void PipeBarrier() {}
template <typename T>
NPU_OPS_INLINE void DumpTensor(const LocalTensor<T>&, uint32_t, uint32_t) {}
template <typename... Arguments>
NPU_OPS_INLINE void printf(const char*, Arguments...) {}

}  // namespace NPU_OPS_HOST_ISA
}  // namespace AscendC

#endif  // NPU_OPS_HOST_INSTRUCTIONS_H_
