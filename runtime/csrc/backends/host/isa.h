// Which instruction set the host code uses.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "launch/api.h"
#include "npu_ops/abi.h"

namespace npu_ops::host {

// The sets that this build has and this CPU runs, best last.
NPU_OPS_API std::vector<std::string> AvailableIsas();

// The best available one, unless SetIsa chose another.
NPU_OPS_API NpuOpsIsa ActiveIsa();
NPU_OPS_API const char* IsaName(NpuOpsIsa isa);

// Throws std::invalid_argument, listing the available sets, if `name` is not one of them.
NPU_OPS_API void SetIsa(std::string_view name);

}  // namespace npu_ops::host
