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

// The whole text for the run-time compiler: it includes "kernel_operator.h" and nothing else, and
// defines the one `extern "C"` entry kEntryName, which serves every dtype and layout.
NPU_OPS_API std::string Source(const Kernel& kernel);
inline constexpr char kEntryName[] = "npu_ops_entry";

// One launch of the entry.
struct Step {
  uint32_t blocks;
  std::vector<std::vector<std::byte>> arguments;  // the bytes of each parameter
};

// Returns device memory, aligned to 512 bytes, that lasts until the steps have run.
using AllocateWorkspace = std::function<void*(size_t bytes)>;

// Tiles a launch over the chip's cores. The steps run in order on one stream.
NPU_OPS_API std::vector<Step> Plan(const Launch& launch, const Chip& chip,
                                   const AllocateWorkspace& allocate);

}  // namespace npu_ops::planner
