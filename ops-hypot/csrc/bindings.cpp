#include "npu_ops/bindings.h"
#include "kernel.h"

NPU_OPS_EXPORT(NPU_OPS_KERNEL("hypot", npu_ops::hypot_op::Forward),
               NPU_OPS_KERNEL("hypot_backward", npu_ops::hypot_op::Backward))
