// The host backend: each kernel's compute stage in a threaded SIMD loop.
#pragma once

#include <memory>

#include "backends/host/run.h"
#include "launch/backend.h"

namespace npu_ops::host {

NPU_OPS_API std::unique_ptr<Backend> MakeBackend(ParallelFor parallel_for);

}  // namespace npu_ops::host
