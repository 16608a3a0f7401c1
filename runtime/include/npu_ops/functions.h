// Functions that the card has no instruction for. `dst` may be any of the sources.
// docs/reference/instructions.md gives their bounds.
#ifndef NPU_OPS_FUNCTIONS_H_
#define NPU_OPS_FUNCTIONS_H_

#include "npu_ops/functions/bessel.h"
#include "npu_ops/functions/coarse.h"
#include "npu_ops/functions/erf.h"
#include "npu_ops/functions/exact.h"
#include "npu_ops/functions/exponential.h"
#include "npu_ops/functions/gamma.h"
#include "npu_ops/functions/normal.h"
#include "npu_ops/functions/powers.h"
#include "npu_ops/functions/trigonometric.h"

#if defined(NPU_OPS_HOST_ISA)
#include "npu_ops/host/double_functions.h"
#endif

#endif  // NPU_OPS_FUNCTIONS_H_
