// The cost model, which the checker reports and the planner minimises. Times are in cycles of one
// core. docs/cost-model.md says which figures are fitted, which are theory, and which are assumed.
#pragma once

#include <span>

#include "planner/chip.h"
#include "planner/instruction.h"

namespace npu_ops::planner {

// A vector instruction's operand in UB.
struct Traversal {
  int64_t address;
  Strides strides = {};
};

// How many times as long bank conflicts make a repeat: 1 without any, 2 for two sources that clash.
// Dense operands have none if all start on 256 bytes and the two sources differ by 256 modulo 512.
double ConflictFactor(std::span<const Traversal> sources, const Traversal& destination);

// One vector instruction, from its start to the barrier after it.
int64_t InstructionCycles(const Chip& chip, NpuOpsOpcode opcode, int64_t repeats,
                          bool whole_repeats = true, double conflict_factor = 1);

// The time for which any record keeps the vector unit busy or waiting. Copies take none.
int64_t VectorCycles(const Chip& chip, const Instruction& instruction);

// Replays a compute stage without running it: set NpuOpsStage::port to port(), and read `cycles`.
struct Pricer {
  const Chip& chip;
  bool all = true;  // what npu_ops::All answers. Ordinary data gives true
  int64_t cycles = 0;
  bool wrapped = false;  // while it prices what one instruction has become

  NpuOpsPort port();
};

// One copy, in or out, while `active_cores` share the memory. Every row starts in global memory on
// a multiple of `alignment`: pass any such number, as the address ORed with the rows' pitch.
double CopyCycles(const Chip& chip, int64_t rows, int64_t row_bytes, uint64_t alignment,
                  int active_cores);

// A core's copies in and out together. `cached_bytes` is what the whole launch moves without
// bypassing L2: if that fits, the copies out end in L2 and leave the memory to the copies in.
NPU_OPS_API double TrafficCycles(const Chip& chip, double in_cycles, double out_cycles,
                                 int64_t cached_bytes);

}  // namespace npu_ops::planner
