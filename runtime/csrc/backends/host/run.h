// Runs a launch on the host's SIMD loops.
#pragma once

#include <cstdint>
#include <functional>

#include "launch/launch.h"

namespace npu_ops::host {

inline constexpr int64_t kGrainElements = 16384;  // less is not worth waking a thread for

// Calls body(begin, end) on disjoint ranges that cover [0, count), of at least `grain` each.
using ParallelFor = void (*)(int64_t count, int64_t grain,
                             const std::function<void(int64_t, int64_t)>& body);

// Calls `body` as ParallelFor does, on this thread alone if the work is small.
template <typename Body>
void Split(int64_t count, int64_t grain, bool streaming, ParallelFor parallel_for, Body body) {
  const auto run = [&](int64_t begin, int64_t end) {
    body(begin, end);
#if defined(__SSE2__)
    if (streaming) __builtin_ia32_sfence();  // streamed stores are otherwise unordered
#else
    (void)streaming;
#endif
  };
  if (parallel_for == nullptr || count < 2 * grain) return run(0, count);
  parallel_for(count, grain, std::cref(run));
}

// Whether the kernel has a loop for the active instruction set, or for the baseline.
NPU_OPS_API bool HasLoop(const Kernel& kernel, NpuOpsDType result_type);

// The result does not depend on how `parallel_for` splits the work. Null runs on this thread.
NPU_OPS_API void Run(const Launch& launch, ParallelFor parallel_for = nullptr);

}  // namespace npu_ops::host
