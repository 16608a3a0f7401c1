// The C table that an op's library exports. No torch symbol and no exception crosses it.
//
// A struct that starts with struct_size may grow at its end. Lists are pointers with counts, and
// their elements never change: a later need gets a further list.
#ifndef NPU_OPS_ABI_H_
#define NPU_OPS_ABI_H_

#include <stdint.h>

#include "npu_ops/dtype.h"

#define NPU_OPS_ABI_VERSION 2

// A runtime passes over the loops of a set that it does not know.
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

// Rows of consecutive elements, of the loop's result type or of its compute type.
typedef struct NpuOpsSpanOperand {
  void* data;     // null for an output that is not wanted, or an input that is not read
  int32_t dtype;  // NpuOpsDType
  // If set for an input, a row is one value of the compute type that stands for all. For an output
  // of a kernel with several, the row holds float64 sums to which the results are added.
  int32_t repeats;
  int64_t pitch;  // bytes from one row to the next
} NpuOpsSpanOperand;

typedef struct NpuOpsSpan {
  uint32_t struct_size;
  int32_t streaming;  // outputs should bypass the cache; the caller fences afterwards
  int64_t count;      // in each row
  int64_t rows;
  const NpuOpsSpanOperand *inputs, *outputs;
  const double* attributes;
  int32_t input_count, output_count, attribute_count;
  const int64_t*
      ahead;  // for each input, the bytes from an element to one that is worth prefetching
} NpuOpsSpan;

typedef struct NpuOpsHostLoop {
  int32_t isa;          // NpuOpsIsa
  int32_t result_type;  // NpuOpsDType. A fill's float32 loop serves every dtype
  void (*run)(const NpuOpsSpan* span);
} NpuOpsHostLoop;

// One run of a compute stage under the checker; defined in npu_ops/checked/stage_abi.h.
struct NpuOpsStage;

typedef struct NpuOpsKernel {
  uint32_t struct_size;
  int32_t kind;           // NpuOpsKernelKind
  const char* name;       // as traces show it
  const char* type_name;  // the struct in the op's kernel.h, for the run-time compiler
  int32_t inputs, outputs, attributes;
  int32_t scratch, masks;  // the numbered ones. The runtime counts named temporaries itself
  int32_t host_loop_count;
  const NpuOpsHostLoop* host_loops;
  const uint32_t* reads;  // for each output, a bit for each input that it needs
  void (*checked)(const struct NpuOpsStage* stage);
  // An older library's struct ends here, and the rest then counts as zero.
  int32_t ignores_attribute_values;  // its instructions are the same whatever they are
  uint32_t only_outputs;             // the one set that its host loops serve, or 0 for any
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
