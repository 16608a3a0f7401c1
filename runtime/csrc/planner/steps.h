// A launch as runs of the device program, before their parameter is turned into bytes.
#pragma once

#include "planner/layout.h"
#include "planner/plan.h"

namespace npu_ops::planner {

std::vector<Layout> LaySteps(const Launch& launch, const Chip& chip,
                             const AllocateWorkspace& allocate);

}  // namespace npu_ops::planner
