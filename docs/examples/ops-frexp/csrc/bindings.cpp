#include "npu_ops/bindings.h"
#include "kernel.h"

NPU_OPS_EXPORT(NPU_OPS_KERNEL("frexp", npu_ops::Forward))
