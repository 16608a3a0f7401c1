#include "npu_ops/bindings.h"
#include "kernel.h"

NPU_OPS_EXPORT(NPU_OPS_KERNEL("sqrt", npu_ops::sqrt_op::Forward),
               NPU_OPS_KERNEL("sqrt_backward", npu_ops::sqrt_op::Backward))
