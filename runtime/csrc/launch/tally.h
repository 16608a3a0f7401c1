// Counts what ran, for `npu-ops run`. The counts are in a mapped file that every process of the run
// shares, so they take no memory as they grow, and they outlive a process that is killed.
#pragma once

#include <string>
#include <string_view>

#include "launch/api.h"

namespace npu_ops {

// `path` is an existing file of 64-byte rows: a count, a key and a name. `Session` reads it.
NPU_OPS_API void OpenTally(const std::string& path);

// These do nothing until a tally is open.
NPU_OPS_API void TallyLaunch(std::string_view kernel);
NPU_OPS_API void TallyFallback();
NPU_OPS_API void TallyCopy();

}  // namespace npu_ops
