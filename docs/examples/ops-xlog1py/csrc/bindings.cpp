#include "npu_ops/bindings.h"
#include "kernel.h"

NPU_OPS_EXPORT(NPU_OPS_KERNEL("xlog1py", npu_ops::Forward))
