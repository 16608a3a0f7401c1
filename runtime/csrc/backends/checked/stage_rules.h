// The rules for a compute stage. Beyond the card's own, they keep it to what the host runs alike.
#pragma once

#include <array>
#include <vector>

#include "backends/checked/fault.h"
#include "backends/checked/unified_buffer.h"
#include "launch/kernel.h"

namespace npu_ops::checked {

// Watches one run of a stage.
class StageRules {
 public:
  // Spoils the outputs.
  StageRules(const Kernel& kernel, const NpuOpsStage& given, UnifiedBuffer& memory);
  StageRules(const StageRules&) = delete;

  // What to give the kernel: an input or output that it may not touch has a telltale address.
  const NpuOpsStage& stage() const { return stage_; }

  // Whether other tensors of the stage have the same memory, and so it may hold their values.
  bool IsShared(const NpuOpsLocal& tensor) const {
    return IsInput(tensor.address) || Owners(tensor.address) > 1;
  }

  void Before(const Instruction& instruction);
  void After(const Instruction& instruction);
  // Requires every wanted output to be whole. The violation has the place of its last write.
  void Finish() const;

 private:
  struct Write {
    Site site{nullptr, 0};
    int64_t lanes = 0;
  };

  void RequirePresent(const NpuOpsLocal& tensor) const;
  void RequireMasksUsedAsSuch(const Instruction& instruction) const;
  void RequireAnswerable(const Instruction& all) const;
  bool IsMask(const NpuOpsLocal& tensor) const;
  bool IsInput(int64_t address) const;
  int Owners(int64_t address) const;    // the outputs and temporaries that are there
  int OutputAt(int64_t address) const;  // or -1
  int64_t LanesCovered(const Instruction& instruction) const;
  void FindPadding();
  bool HasData(int64_t lane) const { return padding_.empty() || padding_[lane] == 0; }
  int64_t FirstSpoiltLane(const NpuOpsLocal& output) const;  // of those with data, or -1

  const Kernel& kernel_;
  UnifiedBuffer& memory_;
  NpuOpsStage stage_;
  std::array<NpuOpsLocal, NPU_OPS_MAX_INPUTS> inputs_{};
  std::array<NpuOpsLocal, NPU_OPS_MAX_OUTPUTS> outputs_{};
  std::vector<uint32_t> padding_;  // not 0 for a lane where some input is garbage, if any is
  bool took_nothing_ = false;      // the planner makes no room for what no instruction uses
  std::array<Write, NPU_OPS_MAX_OUTPUTS> last_writes_{};
  Site last_{nullptr, 0}, first_garbage_{nullptr, 0};
};

}  // namespace npu_ops::checked
