// How Ascend C built against the checked backend's headers talks to the checker: each API call
// becomes one record. Part of the op ABI.
#ifndef NPU_OPS_CHECKED_STAGE_ABI_H_
#define NPU_OPS_CHECKED_STAGE_ABI_H_

#include <stdint.h>

#include "npu_ops/dtype.h"
#include "npu_ops/instruction_table.h"

// A vector instruction has its destination in tensors[0], then its sources in the API's order. Its
// parameter is its CMPMODE, SELMODE or RoundMode, or Gather's base offset. Brcb has repeats for a
// count, and its two strides. Div, Sqrt, Ln and Exp have a `scalar` of 1 if told to keep
// subnormals, and of 2 if they are known to meet none.
typedef enum NpuOpsOpcode {
#define NPU_OPS_OPCODE(Name, OPCODE, number, ...) NPU_OPS_OP_##OPCODE = number,
  NPU_OPS_INSTRUCTIONS(NPU_OPS_OPCODE)
#undef NPU_OPS_OPCODE
      NPU_OPS_OP_DUPLICATE_MASKED =
          22,  // count: repeats; mask[0], mask[1], block and repeat strides
  NPU_OPS_OP_SELECT_SCALAR = 26,

  // count: rows; global address, bytes in a row, gap in global memory, gap in UB.
  // Then the left and right padding, whether `scalar` fills it, and whether L2 is bypassed.
  NPU_OPS_OP_COPY_IN = 64,
  NPU_OPS_OP_COPY_OUT = 65,

  NPU_OPS_OP_OPEN_PIPE = 96,
  NPU_OPS_OP_CLOSE_PIPE = 97,
  NPU_OPS_OP_INIT_BUFFER = 98,    // count: bytes. Returns the address
  NPU_OPS_OP_INIT_QUEUE = 99,     // count: bytes; TPosition, depth, buffers. Returns the queue
  NPU_OPS_OP_ALLOC_TENSOR = 100,  // queue. Returns the address
  NPU_OPS_OP_ENQUE = 101,         // queue
  NPU_OPS_OP_DEQUE = 102,         // queue. Returns the address
  NPU_OPS_OP_FREE_TENSOR = 103,   // queue
  NPU_OPS_OP_FETCH_EVENT = 104,   // source pipe, target pipe. Returns the id
  NPU_OPS_OP_SET_FLAG = 105,      // source pipe, target pipe, id
  NPU_OPS_OP_WAIT_FLAG = 106,     // source pipe, target pipe, id
  NPU_OPS_OP_BARRIER = 107,       // pipe
  NPU_OPS_OP_BLOCK_INDEX = 108,
  NPU_OPS_OP_BLOCK_COUNT = 109,
  NPU_OPS_OP_GET_VALUE = 110,    // count: the index. Returns the element's bits
  NPU_OPS_OP_ALL = 111,          // Returns whether the first `count` bits of the mask are set
  NPU_OPS_OP_PRINT = 112,        // the address of the text
  NPU_OPS_OP_DUMP_TENSOR = 113,  // count: elements; the author's label
  NPU_OPS_OP_TAKE = 114,         // A Temporary or a Mask starts its life, as garbage
  // A row kernel has visited a slab. For the scalar unit's time: the commands that it skipped,
  // those that it executed, and their words.
  NPU_OPS_OP_VISIT = 115,

  // Added to an opcode for its repeat form. count: repeats; mask[0], mask[1], and then a block
  // stride and a repeat stride for each tensor.
  NPU_OPS_OP_REPEATED = 256,
} NpuOpsOpcode;

// A LocalTensor: a range of the unified buffer.
typedef struct NpuOpsLocal {
  int64_t address;
  int64_t bytes;
  int64_t dtype;  // NpuOpsDType
} NpuOpsLocal;

typedef struct NpuOpsInstruction {
  int32_t opcode;  // NpuOpsOpcode
  const char* file;
  int32_t line;
  int16_t tensor_count, parameter_count;
  const NpuOpsLocal* tensors;
  const int64_t* parameters;  // as listed beside the opcode
  int64_t count;
  uint64_t scalar;  // in the low bytes, of the same dtype as the data
} NpuOpsInstruction;

// The checker never throws through this. After a fault it ignores the rest.
typedef struct NpuOpsPort {
  void* machine;
  int64_t (*issue)(void* machine, const NpuOpsInstruction* instruction);
} NpuOpsPort;

// One Tile, or the arguments of a fill, whose words are outputs[0].
typedef struct NpuOpsStage {
  int32_t count;
  NpuOpsPort port;
  uint32_t wanted;
  int32_t result_type;  // NpuOpsDType
  const NpuOpsLocal *inputs, *outputs, *scratch, *masks;
  const float* attributes;
  int32_t input_count, output_count, scratch_count, mask_count, attribute_count;
} NpuOpsStage;

#endif  // NPU_OPS_CHECKED_STAGE_ABI_H_
