// Element types, and the limits of a kernel. Both are part of the op ABI.
// No includes, because CANN's run-time compiler reads this file too.
#ifndef NPU_OPS_DTYPE_H_
#define NPU_OPS_DTYPE_H_

typedef enum NpuOpsDType {
  // The first four are also the result types, for which a kernel computes and rounds.
  NPU_OPS_FLOAT32 = 0,
  NPU_OPS_FLOAT16 = 1,
  NPU_OPS_BFLOAT16 = 2,
  NPU_OPS_FLOAT64 = 3,
  NPU_OPS_BOOL = 4,
  NPU_OPS_UINT8 = 5,
  NPU_OPS_INT8 = 6,
  NPU_OPS_INT16 = 7,
  NPU_OPS_INT32 = 8,
  NPU_OPS_INT64 = 9,
  NPU_OPS_UINT16 = 10,
  NPU_OPS_UINT32 = 11,
  NPU_OPS_UINT64 = 12,
  // Only fill kernels see the rest.
  NPU_OPS_COMPLEX32 = 13,
  NPU_OPS_COMPLEX64 = 14,
  NPU_OPS_COMPLEX128 = 15,
  NPU_OPS_FLOAT8_E4M3FN = 16,
  NPU_OPS_FLOAT8_E5M2 = 17,
  NPU_OPS_FLOAT8_E4M3FNUZ = 18,
  NPU_OPS_FLOAT8_E5M2FNUZ = 19,
  NPU_OPS_FLOAT8_E8M0FNU = 20,
} NpuOpsDType;

enum {
  NPU_OPS_RESULT_TYPE_COUNT = 4,
  NPU_OPS_MAX_INPUTS = 16,
  NPU_OPS_MAX_OUTPUTS = 8,
  NPU_OPS_MAX_ATTRIBUTES = 24,
  NPU_OPS_MAX_SCRATCH = 16,
  NPU_OPS_MAX_MASKS = 6,
  NPU_OPS_MAX_ACTIONS = 32,  // of a row kernel
  NPU_OPS_MAX_WIRES = 64,
};

#endif  // NPU_OPS_DTYPE_H_
