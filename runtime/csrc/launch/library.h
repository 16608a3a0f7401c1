// Loads an op's native library.
#pragma once

#include <string>
#include <vector>

#include "launch/launch.h"

namespace npu_ops {

// The library's kernels, which stay loaded for good. Throws std::runtime_error, saying what to do,
// if it cannot be loaded or was built for another ABI.
NPU_OPS_API std::vector<const Kernel*> LoadKernels(const std::string& path,
                                                   const std::string& source);

}  // namespace npu_ops
