// The device program of a launch, which `ascend` runs on a card and `checked` runs on the host.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "launch/launch.h"
#include "planner/chip.h"

namespace npu_ops::planner {

// Whether the chip can read or write `dtype` in this kernel. It can fill any dtype.
NPU_OPS_API bool Supports(const Chip& chip, const Kernel& kernel, NpuOpsDType dtype);

// Whether the kernel's library has what the planner and the checker need of it.
NPU_OPS_API bool IssuesInstructions(const Kernel& kernel);

// A program's `extern "C"` entries. Each takes the smallest parameter that serves its launches:
// contiguous ones, ones of any layout, and ones with unusually many axes. A row kernel has an entry
// of its own, and a wide one that only copies and sums.
enum Entry { kDenseEntry, kTiledEntry, kWideEntry, kRowsEntry, kEntries };

// As a profile shows it, such as npu_ops_sqrt_dense.
std::string EntryName(const Kernel& kernel, int entry);

std::vector<Entry> EntriesOf(const Kernel& kernel);

// The text for the run-time compiler, once npu_ops/_source.py has put the runtime's headers in it.
// Define NPU_OPS_NO_L2_HINT to have an A2 leave every copy in L2.
NPU_OPS_API std::string Source(const Kernel& kernel);

// One launch of an entry.
struct Step {
  Entry entry;
  uint32_t blocks;
  std::vector<std::byte> parameter;
};

// Returns device memory, aligned to 512 bytes, that lasts until the steps have run.
using AllocateWorkspace = std::function<void*(size_t bytes)>;

// Slabs a launch over the chip's cores. The steps run in order on one stream.
NPU_OPS_API std::vector<Step> Plan(const Launch& launch, const Chip& chip,
                                   const AllocateWorkspace& allocate);

}  // namespace npu_ops::planner
