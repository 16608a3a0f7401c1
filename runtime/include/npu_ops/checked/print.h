// Ascend C's two ways to look inside a kernel. The checker writes both to standard output.
#ifndef NPU_OPS_CHECKED_PRINT_H_
#define NPU_OPS_CHECKED_PRINT_H_

#include "npu_ops/checked/tensors.h"

namespace AscendC {

template <typename T>
void DumpTensor(const LocalTensor<T>& tensor, uint32_t label, uint32_t count,
                checked::Site site = {}) {
  Issue(site, NPU_OPS_OP_DUMP_TENSOR, {tensor}, count, 0, {label});
}

// A record, because the planner replays stages and that must print nothing.
template <typename... Arguments>
void printf(const char* format, Arguments... arguments) {
  char text[1024];
  // The spare argument keeps g++ from warning of a format without any.
  __builtin_snprintf(text, sizeof text, format, arguments..., 0);
  Issue(checked::Site(), NPU_OPS_OP_PRINT, {}, 0, 0, {reinterpret_cast<int64_t>(text)});
}

}  // namespace AscendC

#endif  // NPU_OPS_CHECKED_PRINT_H_
