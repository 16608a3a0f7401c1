// Checks a vector instruction against the hardware's rules, runs it, and counts its cycles.
#pragma once

#include <span>

#include "backends/checked/arithmetic.h"
#include "backends/checked/queues.h"

namespace npu_ops::checked {

class VectorUnit {
 public:
  VectorUnit(UnifiedBuffer& memory, const Queues& queues, Rounding rounding);

  // Returns the modelled cycles.
  int64_t Run(const Instruction& instruction);

  // Tensors that no instruction may write.
  std::span<const NpuOpsLocal> read_only;

 private:
  // Requires each of the first tensors to be usable for so many bytes, and records the accesses.
  void Touch(const Instruction& instruction, std::span<const int64_t> bytes);
  Lanes Locate(const Instruction& instruction, int64_t count);

  int64_t RunMaskedDuplicate(const Instruction& instruction);
  int64_t RunCast(const Instruction& instruction);
  int64_t RunGather(const Instruction& instruction);

  UnifiedBuffer& memory_;
  const Queues& queues_;
  const Rounding rounding_;
  const Arithmetic& arithmetic_;
};

}  // namespace npu_ops::checked
