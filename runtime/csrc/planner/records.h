// Finds operands that lie side by side, as the columns of an [N, 4] tensor do. Moved apart, each
// would read all the bytes again, or write its elements in a copy's row each.
#pragma once

#include <array>

#include "launch/launch.h"

namespace npu_ops::planner {

inline constexpr int kMaxOperands = NPU_OPS_MAX_INPUTS + NPU_OPS_MAX_OUTPUTS;

// An operand's place in its record. One that is alone is the first of one field.
struct Field {
  int8_t count = 1, position = 0;
  int8_t first = 0;  // the operand at position 0, if this is not it
};

// For each operand, the inputs first.
using Fields = std::array<Field, kMaxOperands>;

Fields FindRecords(const Launch& launch);

}  // namespace npu_ops::planner
