// Runs a launch on the host's SIMD loops.
#pragma once

#include <cstdint>
#include <functional>

#include "launch/launch.h"

namespace npu_ops::host {

// Calls body(begin, end) on disjoint ranges that cover [0, count), of at least `grain` each.
using ParallelFor = void (*)(int64_t count, int64_t grain,
                             const std::function<void(int64_t, int64_t)>& body);

// The kernel's loop for the active instruction set, or else its baseline one, or else null.
NPU_OPS_API const HostLoop* FindLoop(const Kernel& kernel, NpuOpsDType result_type);

// The result does not depend on how `parallel_for` splits the work. Null runs on this thread.
NPU_OPS_API void Run(const Launch& launch, ParallelFor parallel_for = nullptr);

}  // namespace npu_ops::host
