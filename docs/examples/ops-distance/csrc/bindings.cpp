#include "npu_ops/bindings.h"
#include "kernel.h"

NPU_OPS_EXPORT(NPU_OPS_KERNEL("distance", npu_ops::Forward),
               NPU_OPS_KERNEL("distance_backward", npu_ops::Backward))
