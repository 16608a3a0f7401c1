// Running an op with torch's CPU code, on the device's memory.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

namespace npu_ops::embedded {

// Notes a fallback in the open traces, and in the tally of `npu-ops run`.
void NoteFallback(const c10::OperatorName& name);

// Replaces the op's arguments on `stack` with its results. `cpu_key` picks the kernel.
void RunOnHost(const c10::OperatorHandle& op, torch::jit::Stack& stack,
               c10::DispatchKey cpu_key = c10::DispatchKey::CPU);

}  // namespace npu_ops::embedded
