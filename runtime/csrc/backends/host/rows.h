// Runs a row kernel on the host.
#pragma once

#include "backends/host/movers.h"
#include "backends/host/run.h"

namespace npu_ops::host {

// With `streaming`, outputs bypass the cache where they can.
void RunRowKernel(const Launch& launch, const NpuOpsRowLoops& loops, const Movers& movers,
                  bool streaming, ParallelFor parallel_for);

}  // namespace npu_ops::host
