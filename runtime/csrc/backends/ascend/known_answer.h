// The check that a kernel passes on the card before it serves.
#pragma once

#include "backends/ascend/cann.h"

namespace npu_ops::ascend {

struct Checked {
  std::optional<LoadedKernel> loaded;  // present if it passed
  std::string fault = {};              // otherwise, what it did
  bool may_be_running = false;         // and so the memory that it was given must never be reused
};

// Loads a binary on the thread's current device, runs a few small launches on a stream of their
// own, and compares them with the same kernel's host loops. Memory from `allocate` must be idle.
Checked LoadAndCheck(const Kernel& kernel, std::string binary, int device,
                     const planner::AllocateWorkspace& allocate);

}  // namespace npu_ops::ascend
