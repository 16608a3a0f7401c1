// Prices a design for a row kernel without stepping through it.
#pragma once

#include "planner/rows/layout.h"

namespace npu_ops::planner::rows {

// In cycles, with its detours. May stop early with any figure of at least `enough`.
double Estimate(const Design& design, double enough);

}  // namespace npu_ops::planner::rows
