// Conversions to and from float32, each with at most one rounding, a tile at a time.
#ifndef NPU_OPS_PIPELINE_CONVERT_H_
#define NPU_OPS_PIPELINE_CONVERT_H_

#include "npu_ops/pipeline/work.h"

namespace npu_ops::pipeline {

// A conversion borrows `Scratch(index)`, `Mask(0)` and `Ramp()` from its `work`, as Work has them.

constexpr int32_t kMostWideningScratch = 4;

// The scratch tiles that Widen needs. With any, it may use a mask; with the most, the ramp.
__aicore__ inline int32_t WideningScratch(int32_t dtype) {
  if (dtype == NPU_OPS_INT64 || dtype == NPU_OPS_UINT64) return kMostWideningScratch;
  if (dtype == NPU_OPS_BOOL || dtype == NPU_OPS_UINT8 || dtype == NPU_OPS_INT8) return 1;
  return dtype == NPU_OPS_UINT16 || dtype == NPU_OPS_UINT32 ? 1 : 0;
}

template <typename T>
__aicore__ inline void CastExactly(const Floats& to, const Bytes& from, int32_t count) {
  AscendC::Cast(to, As<T>(from), AscendC::RoundMode::CAST_NONE, count);
}

template <typename T, typename Lender>
__aicore__ inline void WidenByte(const Lender& work, const Floats& to, const Bytes& from,
                                 int32_t count) {
  AscendC::Cast(As<half>(work.Scratch(0)), As<T>(from), AscendC::RoundMode::CAST_NONE, count);
  CastExactly<half>(to, As<uint8_t>(work.Scratch(0)), count);
}

// `width` bits of each word, from bit `lowest` up, as a number. Word's sign gives the field's.
template <typename Word>
__aicore__ inline void Field(const Floats& to, const Floats& words, int32_t lowest, int32_t width,
                             int32_t count) {
  const uint32_t above = 32 - lowest - width;
  if (above != 0) AscendC::ShiftLeft(As<uint32_t>(to), As<uint32_t>(words), above, count);
  AscendC::ShiftRight(As<Word>(to), As<Word>(above != 0 ? to : words),
                      static_cast<Word>(32 - width), count);
  AscendC::Cast(to, As<int32_t>(to), AscendC::RoundMode::CAST_RINT, count);
}

// A2 has a Cast from int64, but Huawei's own operators avoid it as faulty. So the number is cut
// into top * 2^40 + middle * 2^20 + bottom, each exact as a float. Below 2^44 the first two add
// exactly. From there on `bottom` only breaks ties, and stands as half a unit of `middle`.
template <typename HighWord, typename Lender>
__aicore__ inline void Widen64(const Lender& work, const Floats& top, const Bytes& from,
                               int32_t count) {
  const Floats high = work.Scratch(0), low = work.Scratch(1);
  const Floats middle = work.Scratch(2), bottom = work.Scratch(3);
  const Offsets pairs = As<uint32_t>(middle);
  AscendC::ShiftLeft(pairs, work.Ramp(), 1u, count);
  AscendC::Gather(low, As<float>(from), pairs, 0, count);
  AscendC::Gather(high, As<float>(from), pairs, 4, count);
  Field<HighWord>(top, high, 8, 24, count);
  Field<uint32_t>(high, high, 0, 8, count);
  Field<uint32_t>(middle, low, 20, 12, count);
  AscendC::Axpy(middle, high, 4096.0f, count);
  Field<uint32_t>(bottom, low, 0, 20, count);

  const Floats small = high, tie_breaker = low;
  AscendC::Adds(small, top, 0.5f, count);
  AscendC::Abs(small, small, count);
  AscendC::CompareScalar(work.Mask(0), small, 16.0f, AscendC::CMPMODE::LT,
                         RoundUp(count, kRepeatLanes));
  AscendC::Mins(tie_breaker, bottom, 0.5f, count);
  AscendC::Add(tie_breaker, tie_breaker, middle, count);
  KeepOr(middle, work.Mask(0), tie_breaker, count);
  AscendC::Select(bottom, work.Mask(0), bottom, 0.0f, AscendC::SELMODE::VSEL_TENSOR_SCALAR_MODE,
                  count);
  AscendC::Axpy(middle, top, 1048576.0f, count);
  AscendC::Muls(top, middle, 1048576.0f, count);
  AscendC::Add(top, top, bottom, count);
}

// `to` has room for whole repeats.
template <typename Lender>
__aicore__ inline void Widen(const Lender& work, const Floats& to, const Bytes& from, int32_t dtype,
                             int32_t count) {
  switch (dtype) {
    case NPU_OPS_FLOAT32:
      return Move(to, As<float>(from), count);
    case NPU_OPS_FLOAT16:
      return CastExactly<half>(to, from, count);
    case NPU_OPS_BFLOAT16:
      return CastExactly<bfloat16_t>(to, from, count);
    case NPU_OPS_BOOL:
      WidenByte<uint8_t>(work, to, from, count);
      return AscendC::Mins(to, to, 1.0f, count);
    case NPU_OPS_UINT8:
      return WidenByte<uint8_t>(work, to, from, count);
    case NPU_OPS_INT8:
      return WidenByte<int8_t>(work, to, from, count);
    case NPU_OPS_INT16:
      return CastExactly<int16_t>(to, from, count);
    case NPU_OPS_UINT16:
      CastExactly<int16_t>(to, from, count);
      AscendC::CompareScalar(work.Mask(0), to, 0.0f, AscendC::CMPMODE::GE,
                             RoundUp(count, kRepeatLanes));
      AscendC::Adds(work.Scratch(0), to, 65536.0f, count);
      return KeepOr(to, work.Mask(0), work.Scratch(0), count);
    case NPU_OPS_INT32:
      return AscendC::Cast(to, As<int32_t>(from), AscendC::RoundMode::CAST_RINT, count);
    case NPU_OPS_UINT32:
      Field<uint32_t>(work.Scratch(0), As<float>(from), 16, 16, count);
      Field<uint32_t>(to, As<float>(from), 0, 16, count);
      return AscendC::Axpy(to, work.Scratch(0), 65536.0f, count);
    case NPU_OPS_INT64:
      return Widen64<int32_t>(work, to, from, count);
    default:
      return Widen64<uint32_t>(work, to, from, count);
  }
}

// A byte is reached only through half.
__aicore__ inline int32_t NarrowingScratch(int32_t dtype) {
  return dtype == NPU_OPS_BOOL || dtype == NPU_OPS_UINT8 || dtype == NPU_OPS_INT8 ? 1 : 0;
}

// Bytes are rounded to the nearest and saturate: rounding to odd on the way keeps that one
// rounding. Wider integers are truncated.
template <typename Lender>
__aicore__ inline void Narrow(const Lender& work, const Bytes& to, const Floats& from,
                              int32_t dtype, int32_t count) {
  using AscendC::RoundMode;
  switch (dtype) {
    case NPU_OPS_FLOAT32:
      return Move(As<float>(to), from, count);
    case NPU_OPS_FLOAT16:
      return AscendC::Cast(As<half>(to), from, RoundMode::CAST_RINT, count);
    case NPU_OPS_BFLOAT16:
      return AscendC::Cast(As<bfloat16_t>(to), from, RoundMode::CAST_RINT, count);
    case NPU_OPS_INT16:
      return AscendC::Cast(As<int16_t>(to), from, RoundMode::CAST_TRUNC, count);
    case NPU_OPS_INT32:
      return AscendC::Cast(As<int32_t>(to), from, RoundMode::CAST_TRUNC, count);
    case NPU_OPS_INT64:
      return AscendC::Cast(As<int64_t>(to), from, RoundMode::CAST_TRUNC, count);
    default:
      AscendC::Cast(As<half>(work.Scratch(0)), from, RoundMode::CAST_ODD, count);
      if (dtype == NPU_OPS_UINT8) {
        return AscendC::Cast(to, As<half>(work.Scratch(0)), RoundMode::CAST_RINT, count);
      }
      return AscendC::Cast(As<int8_t>(to), As<half>(work.Scratch(0)), RoundMode::CAST_RINT, count);
  }
}

}  // namespace npu_ops::pipeline

#endif  // NPU_OPS_PIPELINE_CONVERT_H_
