// Which axes of a row kernel's launch each loop goes along, and how each operand then moves.
#pragma once

#include <array>
#include <vector>

#include "launch/launch.h"
#include "npu_ops/pipeline/rows/program.h"

namespace npu_ops::planner::rows {

using namespace pipeline::rows;

inline constexpr int kAxisLoops = kThird + 1;  // the loops that go along axes

enum class Orientation {
  kOneRow,  // a slab is one line, of one row
  kAlong,   // each line belongs to a row
  kAcross,  // each lane of a line does, as for a tensor's columns
  kWithin,  // all the lines belong to one row, which has two axes
};

// The launch's axes from `begin` to `end`. There are several only if the loops are too few.
struct Axis {
  int begin = 0, end = 0;
  int64_t size = 1;
  int64_t position_step = 0;  // in the row
};

// A copy needs consecutive elements along a line. An operand that lacks them takes a detour through
// a float32 workspace, in a step of the tiled pipeline. So does an output that is summed: the
// workspace then holds partial sums.
struct Access {
  std::array<int64_t, kAxisLoops> strides = {};  // in elements, of the workspace for a detour
  NpuOpsDType dtype = NPU_OPS_FLOAT32;           // the same
  ShapeName shape = kSlab;                       // of its copies
  bool is_tensor = false, per_row = false, detours = false;
  uint32_t summed = 0;   // a bit for each loop that leaves partial sums
  int64_t elements = 1;  // of a detour, in each partial sum
};

struct Form {
  Orientation orientation;
  std::array<Axis, kAxisLoops> axes;
  std::vector<Access> inputs, outputs;

  Loop width_loop() const { return orientation == Orientation::kAcross ? kBand : kInner; }
  Loop line_loop() const {
    if (orientation == Orientation::kAcross) return kInner;
    return orientation == Orientation::kWithin ? kOuter : kBand;
  }
  bool has_bands() const {
    return orientation == Orientation::kAlong || orientation == Orientation::kAcross;
  }

  // Whether every band of a run has the same elements of it.
  bool IsSteady(const Access& access) const {
    return access.is_tensor && !access.per_row && axes[kBand].size > 1 &&
           access.strides[kBand] == 0;
  }
};

// The forms that are worth pricing: those whose detours are nearly the shortest.
std::vector<Form> FormsOf(const Launch& launch);

}  // namespace npu_ops::planner::rows
