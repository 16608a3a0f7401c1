// What a card's text makes of a compute stage's instruction, for stages that only emit records.
#pragma once

#include "npu_ops/pipeline/guard.h"
#include "planner/chip.h"
#include "planner/instruction.h"

namespace npu_ops::planner {

// Whether it is a Div, Sqrt, Ln or Exp that the chip would flush.
inline bool Flushes(const Chip& chip, const Instruction& instruction) {
  return chip.flushes_subnormals && instruction.is_vector() &&
         instruction.row().precision != Precision::kExact && instruction.scalar == 0;
}

// Issues what keeps the subnormals of such an instruction, as pipeline/ordered.h and guard.h do.
void KeepSubnormals(const NpuOpsPort& port, const NpuOpsInstruction& record,
                    const pipeline::Guard* guard);

}  // namespace npu_ops::planner
