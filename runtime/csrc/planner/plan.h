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

// A program's `extern "C"` entries. Each takes the smallest parameter that serves its launches:
// contiguous ones, ones of any layout, and ones with unusually many axes.
enum Entry { kDenseEntry, kTiledEntry, kWideEntry };
inline constexpr const char* kEntryNames[] = {"npu_ops_dense", "npu_ops_tiled", "npu_ops_wide"};

// A fill has only the first.
inline int EntryCount(const Kernel& kernel) { return kernel.fills ? 1 : std::size(kEntryNames); }

// The whole text for the run-time compiler. It includes "kernel_operator.h" and nothing else.
NPU_OPS_API std::string Source(const Kernel& kernel);

// One launch of an entry.
struct Step {
  Entry entry;
  uint32_t blocks;
  std::vector<std::byte> parameter;
};

// Returns device memory, aligned to 512 bytes, that lasts until the steps have run.
using AllocateWorkspace = std::function<void*(size_t bytes)>;

// Tiles a launch over the chip's cores. The steps run in order on one stream.
NPU_OPS_API std::vector<Step> Plan(const Launch& launch, const Chip& chip,
                                   const AllocateWorkspace& allocate);

}  // namespace npu_ops::planner
