// The check that a kernel passes on the card before it serves.
#pragma once

#include "backends/ascend/cann.h"

namespace npu_ops::ascend {

// Runs a few small launches, and compares them with the same kernel's host loops. They go on a
// stream of their own, so that a fault stops none of the caller's. Memory from `allocate` must be
// idle. Returns what differed, or nothing. After an acl::Error the kernel may still be running.
std::optional<std::string> FindWrongAnswer(const Kernel& kernel, const LoadedKernel& loaded,
                                           const planner::AllocateWorkspace& allocate);

}  // namespace npu_ops::ascend
