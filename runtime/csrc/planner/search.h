// Decides how to cut a launch into slabs and in which order to visit them.
#pragma once

#include "planner/layout.h"

namespace npu_ops::planner {

// The layout that is fastest in the cost model, of those tried whose partial sums of any one output
// take at most `workspace_floats`. With one output there is always one. The rank is at most
// kMaxAxes. Answers are remembered.
std::optional<Layout> Search(const Problem& problem, int64_t workspace_floats);

Layout LayFill(const Launch& launch, int cores);

}  // namespace npu_ops::planner
