// The C table that an op's library exports. No torch symbol and no exception crosses it.
//
// A runtime loads one version of it. Raise the version with any change to this file, dtype.h,
// action.h, instruction_table.h, or the records in checked/.
#ifndef NPU_OPS_ABI_H_
#define NPU_OPS_ABI_H_

#include <stdint.h>

#include "npu_ops/action.h"
#include "npu_ops/dtype.h"

#define NPU_OPS_ABI_VERSION 3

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
  NPU_OPS_ROWS = 2,         // reduces rows: see npu_ops/row_kernel.h
} NpuOpsKernelKind;

// Rows of consecutive elements, of the loop's result type or of its compute type.
typedef struct NpuOpsSpanOperand {
  void* data;     // null for an output that is not wanted, or an input that is not read
  int32_t dtype;  // NpuOpsDType
  // If set for an input, a row is one value of the compute type that stands for all. For an output,
  // the row holds sums of the compute type, to which the results are added.
  int32_t repeats;
  int64_t pitch;  // bytes from one row to the next
} NpuOpsSpanOperand;

typedef struct NpuOpsSpan {
  int32_t streaming;  // outputs should bypass the cache; the caller fences afterwards
  int64_t count;      // in each row
  int64_t rows;
  const NpuOpsSpanOperand *inputs, *outputs;
  const double* attributes;
  // For each input, the bytes from an element to one that is worth prefetching.
  const int64_t* ahead;
} NpuOpsSpan;

typedef void (*NpuOpsHostLoop)(const NpuOpsSpan* span);

// One tile of a row kernel's launch: `span.rows` lines of `span.count` lanes. An output that
// repeats has room for whole blocks.
typedef struct NpuOpsRowSpan {
  NpuOpsSpan span;
  int32_t across;    // each lane is a row, and otherwise each line is
  int64_t position;  // of the tile's first element along its row
  // For each wire that is per row, in order, `wire_pitch` places with one for each row of the tile.
  void* values;    // of the compute type
  double* totals;  // with which a pass combines its reductions
  int64_t wire_pitch;
  // Room for the held wires. A pass that does not read them computes them again.
  void* held;
  int32_t reads_held, writes_held;
  int32_t stores_wide;  // an output has a float32 or a float64 for each element
} NpuOpsRowSpan;

typedef void (*NpuOpsRowLoop)(const NpuOpsRowSpan* tile);

// See npu_ops/host/passes.h. The last pass writes every output that is not per row.
typedef struct NpuOpsPass {
  NpuOpsRowLoop run;
  NpuOpsRowLoop row_stages;  // computes the values that wait for this pass's totals; may be null
  uint32_t inputs, inputs_beside_held;  // a bit for each input that it reads, in either case
  uint64_t totals;                      // a bit for each wire that its reductions give
  int32_t only_exponentials;            // it just sums them, after the pass that finds their maxima
} NpuOpsPass;

typedef struct NpuOpsRowLoops {
  int32_t block;  // the lanes that it takes at once
  int32_t held_wires;
  NpuOpsRowLoop row_stages;  // computes the values that need only inputs; may be null
  int32_t pass_count;
  const NpuOpsPass* passes;
} NpuOpsRowLoops;

// One run of a compute stage under the checker; defined in npu_ops/checked/stage_abi.h.
struct NpuOpsStage;

typedef struct NpuOpsKernel {
  int32_t kind;           // NpuOpsKernelKind
  const char* name;       // as traces show it
  const char* type_name;  // the struct in the op's kernel.h, for the run-time compiler
  int32_t inputs, outputs, attributes;
  const uint32_t* reads;           // for each output, a bit for each input that it needs
  int32_t branches_on_attributes;  // its instructions may depend on their values
  uint32_t only_outputs;           // the one set of outputs that it serves, or 0 for any

  // Each is null where the library lacks it. A fill's float32 loop serves every dtype.
  NpuOpsHostLoop host[NPU_OPS_ISA_COUNT][NPU_OPS_RESULT_TYPE_COUNT];
  void (*checked)(const struct NpuOpsStage* stage);

  // The rest is for a row kernel.
  const NpuOpsRowLoops* host_rows[NPU_OPS_ISA_COUNT][NPU_OPS_RESULT_TYPE_COUNT];
  int32_t action_count;
  const NpuOpsAction* actions;
  const struct NpuOpsKernel* stages;  // one for each action, of which only an Apply's is filled in
  uint64_t row_wires;                 // a bit for each wire that is per row
} NpuOpsKernel;

typedef struct NpuOpsTable {
  uint32_t abi_version;  // first in every version
  uint32_t kernel_count;
  const NpuOpsKernel* kernels;
} NpuOpsTable;

// The one symbol that the library exports, as `const NpuOpsTable* npu_ops_table(void)`.
#define NPU_OPS_TABLE_SYMBOL "npu_ops_table"

#endif  // NPU_OPS_ABI_H_
