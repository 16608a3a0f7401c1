// Decides an operand's copies, which decide where each of its elements lies in its slot.
#pragma once

#include "planner/layout.h"

namespace npu_ops::planner {

// Returns false if the slot would be too large.
bool ChooseCopies(int operand, int fields, Layout& layout);

}  // namespace npu_ops::planner
