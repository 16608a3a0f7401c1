// A vector instruction may start before the one ahead of it has finished. CANN's offline compiler
// inserts the barriers; its run-time compiler is not documented to. So in the text for that
// compiler, each instruction's name stands for a function that ends with a barrier. They are
// macros because an overload would lose to CANN's own, in silence.
#ifndef NPU_OPS_PIPELINE_ORDERED_H_
#define NPU_OPS_PIPELINE_ORDERED_H_

#include "kernel_operator.h"

#define NPU_OPS_ORDERED(Name)                                                       \
  namespace AscendC {                                                               \
  template <typename T, typename... Rest>                                           \
  __aicore__ inline void Ordered##Name(const LocalTensor<T>& dst, Rest&&... rest) { \
    Name(dst, rest...);                                                             \
    PipeBarrier<PIPE_V>();                                                          \
  }                                                                                 \
  }

NPU_OPS_ORDERED(Abs)
#define Abs OrderedAbs
NPU_OPS_ORDERED(Add)
#define Add OrderedAdd
NPU_OPS_ORDERED(Adds)
#define Adds OrderedAdds
NPU_OPS_ORDERED(And)
#define And OrderedAnd
NPU_OPS_ORDERED(Axpy)
#define Axpy OrderedAxpy
NPU_OPS_ORDERED(Cast)
#define Cast OrderedCast
NPU_OPS_ORDERED(Compare)
#define Compare OrderedCompare
NPU_OPS_ORDERED(CompareScalar)
#define CompareScalar OrderedCompareScalar
NPU_OPS_ORDERED(Div)
#define Div OrderedDiv
NPU_OPS_ORDERED(Duplicate)
#define Duplicate OrderedDuplicate
NPU_OPS_ORDERED(FusedMulAdd)
#define FusedMulAdd OrderedFusedMulAdd
NPU_OPS_ORDERED(Gather)
#define Gather OrderedGather
NPU_OPS_ORDERED(Ln)
#define Ln OrderedLn
NPU_OPS_ORDERED(Max)
#define Max OrderedMax
NPU_OPS_ORDERED(Maxs)
#define Maxs OrderedMaxs
NPU_OPS_ORDERED(Min)
#define Min OrderedMin
NPU_OPS_ORDERED(Mins)
#define Mins OrderedMins
NPU_OPS_ORDERED(Mul)
#define Mul OrderedMul
NPU_OPS_ORDERED(MulAddDst)
#define MulAddDst OrderedMulAddDst
NPU_OPS_ORDERED(Muls)
#define Muls OrderedMuls
NPU_OPS_ORDERED(Not)
#define Not OrderedNot
NPU_OPS_ORDERED(Or)
#define Or OrderedOr
NPU_OPS_ORDERED(Select)
#define Select OrderedSelect
NPU_OPS_ORDERED(ShiftLeft)
#define ShiftLeft OrderedShiftLeft
NPU_OPS_ORDERED(ShiftRight)
#define ShiftRight OrderedShiftRight
NPU_OPS_ORDERED(Sqrt)
#define Sqrt OrderedSqrt
NPU_OPS_ORDERED(Sub)
#define Sub OrderedSub

#endif  // NPU_OPS_PIPELINE_ORDERED_H_
