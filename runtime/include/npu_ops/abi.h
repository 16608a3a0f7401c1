// The C table that an op's library exports. No torch symbol and no exception crosses it.
// Within one ABI version a struct only grows at its end, and struct_size tells how far.
#ifndef NPU_OPS_ABI_H_
#define NPU_OPS_ABI_H_

#include <stdint.h>

#include "npu_ops/dtype.h"

#define NPU_OPS_ABI_VERSION 1

typedef enum NpuOpsIsa {
  NPU_OPS_ISA_BASELINE = 0,
  NPU_OPS_ISA_AVX2 = 1,
  NPU_OPS_ISA_AVX512 = 2,
  NPU_OPS_ISA_NEON = 3,
  NPU_OPS_ISA_COUNT = 4,
} NpuOpsIsa;

typedef enum NpuOpsKernelKind {
  NPU_OPS_ELEMENTWISE = 0,  // arithmetic in float32, or in float64 on the host
  NPU_OPS_FILL = 1,         // no inputs; writes a bit pattern of any dtype
} NpuOpsKernelKind;

// Rows of consecutive elements, of the loop's format or of its compute type.
typedef struct NpuOpsSpanOperand {
  void* data;       // null for an output that is not wanted, or an input that is not read
  int32_t dtype;    // NpuOpsDType
  int32_t repeats;  // if set, a row is one value of the compute type that stands for all
  int64_t pitch;    // bytes from one row to the next
} NpuOpsSpanOperand;

typedef struct NpuOpsSpan {
  int64_t count;  // in each row
  int64_t rows;
  int32_t streaming;  // outputs should bypass the cache; the caller fences afterwards
  NpuOpsSpanOperand inputs[NPU_OPS_MAX_INPUTS];
  NpuOpsSpanOperand outputs[NPU_OPS_MAX_OUTPUTS];
} NpuOpsSpan;

typedef void (*NpuOpsHostLoop)(const NpuOpsSpan* span);

// One run of a compute stage under the checker; defined in npu_ops/checked/stage_abi.h.
struct NpuOpsStage;

typedef struct NpuOpsKernel {
  uint32_t struct_size;
  int32_t kind;           // NpuOpsKernelKind
  const char* name;       // as traces show it
  const char* type_name;  // the struct in the op's kernel.h, for the run-time compiler
  int32_t inputs, outputs, scratch, masks;
  uint32_t reads[NPU_OPS_MAX_OUTPUTS];  // for each output, a bit for each input that it needs
  // Null where the build lacks the instruction set. A fill kernel has one loop for all formats.
  NpuOpsHostLoop host[NPU_OPS_ISA_COUNT][NPU_OPS_FORMAT_COUNT];
  void (*checked)(const struct NpuOpsStage* stage);
} NpuOpsKernel;

typedef struct NpuOpsTable {
  uint32_t abi_version;  // first in every version
  uint32_t struct_size;
  uint32_t kernel_count;
  const NpuOpsKernel* const* kernels;
} NpuOpsTable;

// The one symbol that the library exports, as `const NpuOpsTable* npu_ops_table(void)`.
#define NPU_OPS_TABLE_SYMBOL "npu_ops_table"

#endif  // NPU_OPS_ABI_H_
