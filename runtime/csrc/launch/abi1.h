// Loads the kernels of an op that was built for ABI 1.
#pragma once

#include <optional>

#include "launch/kernel.h"

namespace npu_ops {

// Nothing, if `exported` is too short to be one.
std::optional<Kernel> AdaptAbi1(const void* exported);

}  // namespace npu_ops
