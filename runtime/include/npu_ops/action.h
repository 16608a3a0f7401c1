// One action of a row kernel, as plain data. npu_ops/row_kernel.h says what each does.
// No system includes, because CANN's run-time compiler reads this file too.
#ifndef NPU_OPS_ACTION_H_
#define NPU_OPS_ACTION_H_

#include "npu_ops/dtype.h"

typedef enum NpuOpsActionKind {
  NPU_OPS_APPLY,
  NPU_OPS_POSITION,
  NPU_OPS_SUM,
  NPU_OPS_MAX,
  NPU_OPS_MIN,
  NPU_OPS_SUM_EXPONENTIALS,  // its results are the shift, the sum and the terms
  NPU_OPS_DEVIATIONS,        // its results are the mean, the sum of squares and the deviations
  NPU_OPS_STORE,
} NpuOpsActionKind;

typedef struct NpuOpsAction {
  NpuOpsActionKind kind;
  int source_count;
  int sources[NPU_OPS_MAX_INPUTS];  // the wires that it reads
  int result_count;
  int first_result;  // the wires that it gives are consecutive
  int output;        // of a store
} NpuOpsAction;

#endif  // NPU_OPS_ACTION_H_
