// Lets the values of a schedule share buffers, where one has had its last use before the next.
#pragma once

#include "planner/rows/schedule.h"

namespace npu_ops::planner::rows {

// Sets each value's buffer and counts the buffers. A result that may overwrite its source, where
// that is not used again, becomes the same value.
void ShareBuffers(const Problem& problem, Schedule& schedule);

}  // namespace npu_ops::planner::rows
