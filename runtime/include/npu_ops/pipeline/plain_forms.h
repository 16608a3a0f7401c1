// The plain Exp and Ln, which flush subnormals on a 950 and take less than half the time there.
#ifndef NPU_OPS_PIPELINE_PLAIN_FORMS_H_
#define NPU_OPS_PIPELINE_PLAIN_FORMS_H_

#include "npu_ops/kernel.h"

namespace npu_ops::pipeline {

#if defined(NPU_OPS_PIPELINE_ORDERED_H_)

#pragma push_macro("Exp")
#pragma push_macro("Ln")
#undef Exp
#undef Ln

template <typename T>
__aicore__ inline void ExpInRange(const AscendC::LocalTensor<T>& dst,
                                  const AscendC::LocalTensor<T>& x, int32_t n) {
  AscendC::OrderBefore();
  AscendC::Exp(dst, x, n);
}

template <typename T>
__aicore__ inline void LnInRange(const AscendC::LocalTensor<T>& dst,
                                 const AscendC::LocalTensor<T>& x, int32_t n) {
  AscendC::OrderBefore();
  AscendC::Ln(dst, x, n);
}

#pragma pop_macro("Ln")
#pragma pop_macro("Exp")

#else

constexpr uint64_t kPlainForm = 2;  // as a record's scalar

template <typename T>
__aicore__ inline void ExpInRange(const AscendC::LocalTensor<T>& dst,
                                  const AscendC::LocalTensor<T>& x, int32_t n) {
  checked::Issue({}, NPU_OPS_OP_EXP, {dst, x}, n, kPlainForm);
}

template <typename T>
__aicore__ inline void LnInRange(const AscendC::LocalTensor<T>& dst,
                                 const AscendC::LocalTensor<T>& x, int32_t n) {
  checked::Issue({}, NPU_OPS_OP_LN, {dst, x}, n, kPlainForm);
}

#endif

}  // namespace npu_ops::pipeline

#endif  // NPU_OPS_PIPELINE_PLAIN_FORMS_H_
