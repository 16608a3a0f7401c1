// Checks a vector instruction against the hardware's rules, and runs it.
#pragma once

#include <span>

#include "backends/checked/arithmetic.h"
#include "backends/checked/queues.h"
#include "planner/chip.h"

namespace npu_ops::checked {

inline bool Overlap(const NpuOpsLocal& a, int64_t a_bytes, const NpuOpsLocal& b, int64_t b_bytes) {
  return a.address < b.address + b_bytes && b.address < a.address + a_bytes;
}

class VectorUnit {
 public:
  VectorUnit(UnifiedBuffer& memory, const Queues& queues, const planner::Chip& chip,
             Rounding rounding);

  void Run(const Instruction& instruction);

 private:
  // Requires each of the first tensors to be usable for so many bytes, and records the accesses.
  void Touch(const Instruction& instruction, std::span<const int64_t> bytes);
  Lanes Locate(const Instruction& instruction, int64_t count);

  void RunRepeated(const Instruction& instruction);
  void RunBrcb(const Instruction& instruction);
  void RunBlockReduction(const Instruction& instruction);
  void RunCast(const Instruction& instruction);
  void RunGather(const Instruction& instruction);

  UnifiedBuffer& memory_;
  const Queues& queues_;
  const planner::Chip& chip_;
  const Rounding rounding_;
  const Arithmetic& arithmetic_;
};

}  // namespace npu_ops::checked
