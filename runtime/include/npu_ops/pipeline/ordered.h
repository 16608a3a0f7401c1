// A vector instruction may start before the one ahead of it has finished. CANN's offline compiler
// inserts the barriers; its run-time compiler is not documented to. So each instruction has a
// wrapper here that starts with a barrier, and the text for that compiler goes on to define the
// instruction's name as the wrapper's. An overload would lose to CANN's own, in silence.
//
// On an Ascend 950 the wrappers also ask Div, Sqrt, Ln and Exp to keep subnormals. guard.h then
// spares most tiles the cost of the first two.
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

// A 950's instructions take any type, and compile to nothing for a class that derives from
// LocalTensor, as Temporary does. So every argument is cast to the type that these give.
template <typename Argument, typename T>
__aicore__ const LocalTensor<T>& CannType(const LocalTensor<T>*);
template <typename Argument>
__aicore__ Argument& CannType(const void*);
#define NPU_OPS_REST static_cast<decltype(CannType<Rest>(&rest))>(rest)...

#define NPU_OPS_WRAP(Name, ...)                                                     \
  template <typename T, typename... Rest>                                           \
  __aicore__ inline void Ordered##Name(const LocalTensor<T>& dst, Rest&&... rest) { \
    OrderBefore(rest...);                                                           \
    __VA_ARGS__;                                                                    \
  }
#define NPU_OPS_Exact(Name) NPU_OPS_WRAP(Name, Name(dst, NPU_OPS_REST))

#if defined(__NPU_ARCH__) && __NPU_ARCH__ == 3510
// The repeat forms, which have more arguments, have one more template argument too.
#define NPU_OPS_KEEPING(Name, algorithm)                                  \
  constexpr Name##Config k##Name##KeepsSubnormals{Name##Algo::algorithm}; \
  NPU_OPS_WRAP(                                                           \
      Name,                                                               \
      if constexpr (sizeof...(Rest) > 3) {                                \
        Name<T, true, k##Name##KeepsSubnormals>(dst, NPU_OPS_REST);       \
      } else { Name<T, k##Name##KeepsSubnormals>(dst, NPU_OPS_REST); })
#else
#define NPU_OPS_KEEPING(Name, algorithm) NPU_OPS_Exact(Name)
#endif
#define NPU_OPS_Ulp0(Name) NPU_OPS_KEEPING(Name, PRECISION_0ULP_FTZ_FALSE)
#define NPU_OPS_Ulp1(Name) NPU_OPS_KEEPING(Name, PRECISION_1ULP_FTZ_FALSE)

#define NPU_OPS_ROW(Name, OPCODE, number, form, types, cycles, precision) NPU_OPS_##precision(Name)
NPU_OPS_INSTRUCTIONS(NPU_OPS_ROW)
#undef NPU_OPS_ROW

// Both forms of the two, for guard.h.
struct OrderedForms {
  template <typename... Sources>
  __aicore__ static inline void Issue(bool keeps_subnormals, const LocalTensor<float>& dst,
                                      int32_t count, const Sources&... sources) {
    if constexpr (sizeof...(Sources) == 2) {
      if (keeps_subnormals) return OrderedDiv(dst, sources..., count);
      OrderBefore();
      Div(dst, sources..., count);
    } else {
      if (keeps_subnormals) return OrderedSqrt(dst, sources..., count);
      OrderBefore();
      Sqrt(dst, sources..., count);
    }
  }
};

}  // namespace AscendC

#endif  // NPU_OPS_PIPELINE_ORDERED_H_
