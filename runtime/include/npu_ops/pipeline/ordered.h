// A vector instruction may start before the one ahead of it has finished. CANN's offline compiler
// inserts the barriers; its run-time compiler is not documented to. So each instruction has a
// wrapper here that starts with a barrier, and the text for that compiler goes on to define the
// instruction's name as the wrapper's. An overload would lose to CANN's own, in silence.
//
// On an Ascend 950 the wrappers also ask Div, Sqrt, Ln and Exp to keep subnormals.
#ifndef NPU_OPS_PIPELINE_ORDERED_H_
#define NPU_OPS_PIPELINE_ORDERED_H_

#include "kernel_operator.h"
#include "npu_ops/instruction_table.h"

namespace AscendC {

template <typename... Arguments>
__aicore__ inline void OrderBefore(const Arguments&...) {
  PipeBarrier<PIPE_V>();
}

#if defined(__NPU_ARCH__) && __NPU_ARCH__ == 2201
// In these modes Select issues a barrier of its own before it touches an operand.
template <typename Bits, typename Chosen, typename Other, typename Count>
__aicore__ inline void OrderBefore(const Bits&, const Chosen&, const Other&, const SELMODE& mode,
                                   const Count&) {
  if (mode == SELMODE::VSEL_CMPMASK_SPR) PipeBarrier<PIPE_V>();
}
#endif

#define NPU_OPS_WRAP(Name, ...)                                                     \
  template <typename T, typename... Rest>                                           \
  __aicore__ inline void Ordered##Name(const LocalTensor<T>& dst, Rest&&... rest) { \
    OrderBefore(rest...);                                                           \
    __VA_ARGS__;                                                                    \
  }
#define NPU_OPS_Exact(Name) NPU_OPS_WRAP(Name, Name(dst, rest...))

#if defined(__NPU_ARCH__) && __NPU_ARCH__ == 3510
// The repeat forms, which have more arguments, have one more template argument too.
#define NPU_OPS_KEEPING(Name, algorithm)                                  \
  constexpr Name##Config k##Name##KeepsSubnormals{Name##Algo::algorithm}; \
  NPU_OPS_WRAP(                                                           \
      Name,                                                               \
      if constexpr (sizeof...(Rest) > 3) {                                \
        Name<T, true, k##Name##KeepsSubnormals>(dst, rest...);            \
      } else { Name<T, k##Name##KeepsSubnormals>(dst, rest...); })
#else
#define NPU_OPS_KEEPING(Name, algorithm) NPU_OPS_Exact(Name)
#endif
#define NPU_OPS_Ulp0(Name) NPU_OPS_KEEPING(Name, PRECISION_0ULP_FTZ_FALSE)
#define NPU_OPS_Ulp1(Name) NPU_OPS_KEEPING(Name, PRECISION_1ULP_FTZ_FALSE)

#define NPU_OPS_ROW(Name, OPCODE, number, form, types, cycles, precision) NPU_OPS_##precision(Name)
NPU_OPS_INSTRUCTIONS(NPU_OPS_ROW)
#undef NPU_OPS_ROW

}  // namespace AscendC

#endif  // NPU_OPS_PIPELINE_ORDERED_H_
