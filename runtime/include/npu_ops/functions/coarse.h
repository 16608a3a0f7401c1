// Short forms of functions, with about 14 good bits, for when only a float16 or bfloat16 result
// depends on them. `dst` may be any of the sources. docs/reference/instructions.md gives their
// bounds.
#ifndef NPU_OPS_FUNCTIONS_COARSE_H_
#define NPU_OPS_FUNCTIONS_COARSE_H_

#include "npu_ops/functions/coarse/activations.h"
#include "npu_ops/functions/coarse/exponential.h"
#include "npu_ops/functions/coarse/normal.h"
#include "npu_ops/functions/coarse/trigonometric.h"

#endif  // NPU_OPS_FUNCTIONS_COARSE_H_
