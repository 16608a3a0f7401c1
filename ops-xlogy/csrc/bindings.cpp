#include "npu_ops/bindings.h"
#include "kernel.h"

NPU_OPS_EXPORT(NPU_OPS_KERNEL("xlogy", npu_ops::xlogy_op::Forward),
               NPU_OPS_KERNEL("xlogy_backward", npu_ops::xlogy_op::Backward))
