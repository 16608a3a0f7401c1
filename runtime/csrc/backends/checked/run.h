// Runs a launch's device program under the checker.
#pragma once

#include "backends/checked/machine.h"
#include "launch/launch.h"
#include "npu_ops/checked/run.h"
#include "planner/steps.h"

namespace npu_ops::checked {

struct Outcome {
  Account cost;
  std::vector<planner::AnyLayout> steps;
  int64_t workspace_bytes = 0;
};

// Throws a std::runtime_error that names the broken rule.
NPU_OPS_API Outcome Run(const Launch& launch, const Options& options);

// The cost of a whole program, run without values on `chip.cores` cores. It may touch any address.
NPU_OPS_API Account Price(NpuOpsBlock program, const void* arguments, const planner::Chip& chip);

}  // namespace npu_ops::checked
