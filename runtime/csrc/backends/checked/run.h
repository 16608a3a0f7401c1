// Runs a launch's device program under the checker.
#pragma once

#include "backends/checked/arithmetic.h"
#include "launch/launch.h"
#include "launch/trace.h"
#include "planner/layout.h"

namespace npu_ops::checked {

struct Options {
  planner::Chip chip;
  Rounding rounding;
  bool has_values;  // without them the addresses need not exist, though copies are still checked
};

struct Outcome {
  Cost cost;
  std::vector<planner::Layout> steps;
  int64_t workspace_bytes = 0;
};

// Throws a std::runtime_error that names the broken rule.
NPU_OPS_API Outcome Run(const Launch& launch, const Options& options);

}  // namespace npu_ops::checked
