// The time of a layout in the cost model, without running all of its slabs.
#pragma once

#include "planner/layout.h"

namespace npu_ops::planner {

// In cycles. Stops early, with a lower bound, once that is known to reach `enough`.
double Estimate(const Problem& problem, const Layout& layout, double enough);

}  // namespace npu_ops::planner
