// Div and Sqrt on an Ascend 950. The plain forms flush subnormals. Those that keep them are long
// routines, and that of Sqrt gives 0 above 2^126. So every lane takes the plain form, and only a
// lane that may have met a subnormal is redone. No result depends on its neighbours.
#ifndef NPU_OPS_PIPELINE_GUARD_H_
#define NPU_OPS_PIPELINE_GUARD_H_

#include "npu_ops/masks.h"

namespace npu_ops::pipeline {

// A tile and two masks that are the guard's alone. `Forms::Issue` gives one instruction.
struct Guard {
  using Floats = AscendC::LocalTensor<float>;
  static constexpr float kLeastNormal = 0x1p-126f;

  bool needed = false;  // unless the planner knows that no subnormal can arise
  Floats spare;
  AscendC::LocalTensor<uint8_t> sound, exact;

  // A flushed operand or result shows as a quotient that is zero, infinite or NaN.
  template <typename Forms>
  __aicore__ inline void Divide(const Floats& dst, const Floats& a, const Floats& b,
                                int32_t count) const {
    if (!needed) return Forms::Issue(false, dst, count, a, b);
    const bool in_place = dst.GetPhyAddr() == a.GetPhyAddr() || dst.GetPhyAddr() == b.GetPhyAddr();
    const Floats& quotient = in_place ? spare : dst;
    const auto bits = spare.ReinterpretCast<int32_t>();
    Forms::Issue(false, quotient, count, a, b);
    AscendC::Abs(spare, quotient, count);
    AscendC::Adds(bits, bits, int32_t{1 << 23}, count);  // infinity and NaN turn negative
    AscendC::CompareScalar(sound, spare, kLeastNormal, AscendC::CMPMODE::GT, count);
    if (!All(sound, count)) {
      if (in_place) Forms::Issue(false, quotient, count, a, b);
      AscendC::Compare(exact, quotient, a, AscendC::CMPMODE::EQ, count);
      if (!AllWithExact(count)) return Redo<Forms>(dst, count, a, b);
    }
    if (in_place) Forms::Issue(false, dst, count, a, b);
  }

  template <typename Forms>
  __aicore__ inline void TakeRoot(const Floats& dst, const Floats& a, int32_t count) const {
    if (needed) AscendC::CompareScalar(sound, a, kLeastNormal, AscendC::CMPMODE::GE, count);
    if (needed && !All(sound, count)) {
      AscendC::CompareScalar(exact, a, 0.0f, AscendC::CMPMODE::EQ, count);
      if (!AllWithExact(count)) return Redo<Forms>(dst, count, a);
    }
    Forms::Issue(false, dst, count, a);
  }

 private:
  // Zeros are common, and need no routine.
  __aicore__ inline bool AllWithExact(int32_t count) const {
    MaskOr(sound, sound, exact, count);
    return All(sound, count);
  }

  template <typename Forms, typename... Sources>
  __aicore__ inline void Redo(const Floats& dst, int32_t count, const Sources&... sources) const {
    Forms::Issue(false, spare, count, sources...);
    Forms::Issue(true, dst, count, sources...);
    AscendC::Select(dst, sound, spare, dst, AscendC::SELMODE::VSEL_TENSOR_TENSOR_MODE, count);
  }
};

// An instruction is not given the tile, so it finds the guard as CANN's find the TPipe.
#if defined(NPU_OPS_CHECKED_TENSORS_H_) || __NPU_ARCH__ == 3510
#define NPU_OPS_HAS_GUARD
__BLOCK_LOCAL__ inline const Guard* core_guard;
#endif

}  // namespace npu_ops::pipeline

#if defined(NPU_OPS_PIPELINE_ORDERED_H_) && __NPU_ARCH__ == 3510
namespace AscendC {

template <typename T>
__aicore__ inline void GuardedDiv(const LocalTensor<T>& dst, const LocalTensor<T>& a,
                                  const LocalTensor<T>& b, int32_t count) {
  npu_ops::pipeline::core_guard->Divide<OrderedForms>(dst, a, b, count);
}

template <typename T>
__aicore__ inline void GuardedSqrt(const LocalTensor<T>& dst, const LocalTensor<T>& a,
                                   int32_t count) {
  npu_ops::pipeline::core_guard->TakeRoot<OrderedForms>(dst, a, count);
}

}  // namespace AscendC

#undef Div
#undef Sqrt
#define Div GuardedDiv
#define Sqrt GuardedSqrt
#endif

#endif  // NPU_OPS_PIPELINE_GUARD_H_
