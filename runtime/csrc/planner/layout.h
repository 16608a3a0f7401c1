// Works out a step's copies and buffers, once it has been decided how to cut the launch.
#pragma once

#include <array>
#include <optional>

#include "launch/launch.h"
#include "npu_ops/pipeline/tiling.h"
#include "planner/chip.h"

namespace npu_ops::planner {

struct Choice {
  std::array<pipeline::Cut, pipeline::kMaxAxes> cuts;  // for each of the launch's axes
  std::array<int, pipeline::kMaxAxes> loops;           // those axes, the fastest loop first
  int64_t parts = 1;                                   // at most this many for each group
};

struct Layout {
  pipeline::Tiling tiling;  // without addresses or scalars
  uint32_t blocks;
  // Where above 1, the output goes to a workspace as this many dense float32 partial sums.
  std::array<int64_t, NPU_OPS_MAX_OUTPUTS> partials;
};

// Nothing, if UB cannot hold such a tile.
std::optional<Layout> Lay(const Launch& launch, const Choice& choice, const Chip& chip);

bool IsSummed(const Launch& launch, const Operand& output);

// The output as float32, dense along the axes that it keeps. Sets `size` to their element count.
Operand Densely(const Launch& launch, const Operand& output, int64_t& size);

}  // namespace npu_ops::planner
