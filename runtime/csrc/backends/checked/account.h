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

  std::array<Charge, NPU_OPS_OP_ALL + 1> instructions;  // by opcode, of those that take cycles

  // In cycles, summed over the steps. Each is that of the step's slowest core.
  struct Times {
    double whole = 0;
    double past_l2 = 0;  // the same if copies that ask to bypass L2 do so, which it does not assume
    double copies = 0, copies_past_l2 = 0;  // without the slowdown of a cold L2
    double vector = 0, scalar = 0, units = 0;
  } times;
};

}  // namespace npu_ops::checked
