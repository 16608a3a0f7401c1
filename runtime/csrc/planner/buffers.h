// Chooses each operand's route to the compute stage, and divides UB among what the routes need.
#pragma once

#include "planner/layout.h"

namespace npu_ops::planner {

// Returns whether everything fits.
bool DivideBuffer(const Problem& problem, Layout& layout);

}  // namespace npu_ops::planner
