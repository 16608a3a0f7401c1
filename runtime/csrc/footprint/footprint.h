// What a function of npu_ops/formula.h, or an op's kernel, takes when a generated kernel calls it.
// It is found by running the function's own code, so the fuser holds no copy of these counts.
#pragma once

#include <string_view>

#include "launch/api.h"
#include "launch/kernel.h"

namespace npu_ops {

struct Footprint {
  int temporaries, masks;  // the most on any path
  int instructions;        // with ordinary data
  double cycles;           // for 64 such elements, on the default chip
};

NPU_OPS_API Footprint FootprintOf(const Kernel& kernel);

// Throws std::out_of_range if there is no such function.
NPU_OPS_API Footprint FootprintOf(std::string_view function);

}  // namespace npu_ops
