// A launch as runs of the device program, before their parameter is turned into bytes.
#pragma once

#include <variant>

#include "planner/layout.h"
#include "planner/plan.h"
#include "planner/rows/layout.h"

namespace npu_ops::planner {

using AnyLayout = std::variant<Layout, rows::Layout>;

std::vector<AnyLayout> LaySteps(const Launch& launch, const Chip& chip,
                                const AllocateWorkspace& allocate);

}  // namespace npu_ops::planner
