// The check that a kernel passes on the card before it serves.
#pragma once

#include "backends/ascend/cann.h"

namespace npu_ops::ascend {

struct Checked {
  std::optional<LoadedKernel> loaded;  // present if it passed
  std::string fault = {};              // otherwise, what it did
  bool is_shortage = false;            // or else what ran out, so that it could not be tried
  bool may_be_running = false;         // and so the memory that it was given must never be reused
};

// Loads a binary on the thread's current device, runs a few small launches on a stream of their
// own, and compares them with the same launches under the checker. Memory from `allocate` must be
// idle.
Checked LoadAndCheck(const Kernel& kernel, std::string binary, int device,
                     const planner::AllocateWorkspace& allocate);

}  // namespace npu_ops::ascend
