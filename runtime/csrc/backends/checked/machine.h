// A card's vector cores, run one after another, as the checked Ascend C headers see them.
#pragma once

#include <functional>
#include <stdexcept>
#include <string>

#include "backends/checked/fault.h"
#include "backends/checked/global_memory.h"
#include "backends/checked/vector_unit.h"
#include "launch/kernel.h"
#include "launch/trace.h"
#include "planner/chip.h"

namespace npu_ops::checked {

// A broken rule, with the kernel, the line and the core.
class NPU_OPS_API Fault : public std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct MachineOptions {
  planner::Chip chip;
  Rounding rounding = Rounding::kNearest;
  bool has_values = true;       // without them it only checks addresses and counts the cost
  bool orders_vectors = false;  // as if each vector instruction ended with a barrier
};

class Machine {
 public:
  Machine(std::string kernel, GlobalMemory& global, const MachineOptions& options);

  // Runs `block` once for each core. Both throw Fault.
  void RunStep(int64_t blocks, const std::function<void(const NpuOpsPort&)>& block);
  Cost Finish();

  // A compute stage may not write its inputs, and finds garbage in its other tensors.
  void RunStage(const Kernel& kernel, const NpuOpsStage& stage);

 private:
  struct Place {
    const char* file;
    int line, core;

    std::string Text() const;
  };

  static int64_t Issue(void* machine, const NpuOpsInstruction* instruction) noexcept;
  int64_t Run(const Instruction& instruction);
  void Copy(const Instruction& instruction);
  void TraceGarbage(const Instruction& instruction);
  void Pad(const Instruction& copy, int64_t address, int64_t bytes);
  std::string Report(const std::string& where, const Violation& violation) const;

  const std::string kernel_;
  const MachineOptions options_;
  GlobalMemory& global_;
  Pipes pipes_;
  UnifiedBuffer memory_;
  Queues queues_;
  VectorUnit vector_unit_;

  int step_ = 0, core_ = 0;
  int64_t blocks_ = 0;
  bool has_pipe_ = false;
  Place last_copy_out_{};
  Place first_garbage_{};     // where a compute stage first made garbage of good inputs
  std::exception_ptr fault_;  // kept, because it may not cross the op's library
  Cost cost_;
};

}  // namespace npu_ops::checked
