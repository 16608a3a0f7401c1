// Stands in for CANN's header of this name: the part of Ascend C that the checker implements.
#ifndef NPU_OPS_CHECKED_KERNEL_OPERATOR_H_
#define NPU_OPS_CHECKED_KERNEL_OPERATOR_H_

#include "npu_ops/checked/pipe.h"
#include "npu_ops/checked/print.h"
#include "npu_ops/checked/run.h"
#include "npu_ops/checked/vector.h"

#endif  // NPU_OPS_CHECKED_KERNEL_OPERATOR_H_
