// A card's vector cores, run one after another, as the checked Ascend C headers see them.
#pragma once

#include <functional>
#include <stdexcept>
#include <string>

#include "backends/checked/account.h"
#include "backends/checked/fault.h"
#include "backends/checked/global_memory.h"
#include "backends/checked/stage_rules.h"
#include "backends/checked/vector_unit.h"
#include "launch/kernel.h"

namespace npu_ops::checked {

// A broken rule, with the kernel, the line and the core.
class NPU_OPS_API Fault : public std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct Options {
  planner::Chip chip;
  Rounding rounding = Rounding::kNearest;
  // Without values the addresses need not exist. Copies are still checked, and the cost counted.
  bool has_values = true;
  bool ordinary_data = true;  // without values, what All answers
  // Called now and then with an estimate of the launch's work, which is its records and the lines
  // of its copies. It may throw.
  std::function<void(int64_t work)> on_progress = {};
};

// Whether instructions come through the wrappers of pipeline/ordered.h, which the checked backend
// leaves to the machine: a barrier before each, and subnormals kept.
enum class Wrappers { kInProgram, kImplied };

class Machine {
 public:
  Machine(std::string kernel, GlobalMemory& global, const Options& options, Wrappers wrappers);

  // Runs `block` once for each core. Both throw Fault.
  void RunStep(int64_t blocks, const std::function<void(const NpuOpsPort&)>& block,
               const planner::Bookkeeping& bookkeeping = {});
  Account Finish();

  void RunStage(const Kernel& kernel, const NpuOpsStage& stage);

 private:
  using Charges = std::vector<planner::Price>;

  // One core's share of the step at hand.
  struct Share {
    planner::Copies copies;
    planner::Units units = {};
    int64_t enqueued = 0;  // twice for each slab
  };

  static int64_t Issue(void* machine, const NpuOpsInstruction* instruction) noexcept;
  int64_t Run(const Instruction& instruction);
  void Copy(const Instruction& instruction);
  void RunVector(const Instruction& instruction);
  void Charge(const planner::Price& price);
  void TimeStep();
  void ReportProgress();
  void Keep(const Site& site);  // the exception in flight
  void Pad(const Instruction& copy, int64_t address, int64_t bytes);
  std::string Place(const Site& site, int core) const;
  std::string Report(const std::string& where, const Violation& violation) const;

  const std::string kernel_;
  Options options_;
  const Wrappers wrappers_;
  GlobalMemory& global_;
  Pipes pipes_;
  UnifiedBuffer memory_;
  Queues queues_;
  VectorUnit vector_unit_;

  int step_ = 0, core_ = 0;
  int64_t blocks_ = 0;
  bool has_pipe_ = false;
  Site last_copy_out_{nullptr, 0};
  int last_copy_out_core_ = 0;
  int64_t work_ = 0, work_before_step_ = 0, work_reported_ = 0;
  StageRules* stage_ = nullptr;  // while a compute stage runs
  // Without values, a stage costs the same whenever it is given the same.
  std::map<std::vector<int64_t>, Charges> priced_stages_;
  Charges* stage_charges_ = nullptr;
  std::exception_ptr fault_;  // kept, because it may not cross the op's library
  planner::Bookkeeping bookkeeping_;
  std::vector<Share> shares_;
  int64_t step_bytes_ = 0, bypassing_bytes_ = 0;
  Account cost_;
};

}  // namespace npu_ops::checked
