#include "npu_ops/bindings.h"
#include "kernel.h"

NPU_OPS_EXPORT(NPU_OPS_KERNEL("true_divide", npu_ops::true_divide_op::Forward),
               NPU_OPS_KERNEL("true_divide_backward", npu_ops::true_divide_op::Backward))
