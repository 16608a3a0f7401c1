// What a launch cost in the model: a trace's figures, and those that only `explain` shows.
#pragma once

#include <array>

#include "launch/trace.h"
#include "planner/cost.h"

namespace npu_ops::checked {

struct Account : Cost {
  struct Charge {
    int64_t count = 0, cycles = 0;
  };
  struct Copies {
    double in_cycles = 0, out_cycles = 0;
  };

  std::array<Charge, NPU_OPS_OP_ALL + 1> instructions;  // by opcode, of those that take cycles
  std::vector<Copies> core_copies;
  int64_t cached_bytes = 0;  // moved without bypassing L2

  // Of the core whose copies take longest.
  double CopyCycles(const planner::Chip& chip) const {
    double longest = 0;
    for (const Copies& core : core_copies) {
      longest = std::max(
          longest, planner::TrafficCycles(chip, core.in_cycles, core.out_cycles, cached_bytes));
    }
    return longest;
  }
};

}  // namespace npu_ops::checked
