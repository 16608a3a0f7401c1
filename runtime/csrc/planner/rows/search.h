// Decides how to cut a row kernel's launch, and what stays in UB.
#pragma once

#include "planner/rows/layout.h"

namespace npu_ops::planner::rows {

// A step of the tiled pipeline between an operand and its workspace.
struct Detour {
  int transfer;
  int64_t floats;                       // of the workspace
  std::vector<int64_t> sizes, strides;  // along the launch's axes: the step's, and the workspace's
};

struct Plan {
  std::vector<Layout> steps;  // without addresses, scalars or attributes
  std::vector<Detour> detours;
  int64_t reduction_floats;  // of the workspace in which the parts leave their reductions
};

// The plan that is fastest in the cost model, of those tried. Answers are remembered, and the
// reference lasts until the next call.
const Plan& Search(const Launch& launch, const Chip& chip);

}  // namespace npu_ops::planner::rows
