// How the host cuts a launch into tiles that fit the cache, and those into tasks for threads.
// It depends on the launch alone, which is why sums come out the same on any number of threads.
#pragma once

#include <cstdint>

#include "backends/host/movers.h"
#include "launch/launch.h"

namespace npu_ops::host {

inline constexpr int64_t kTileCapacity = 4096;  // elements, wherever a tile is staged
inline constexpr int64_t kWantedTasks = 64;

// How an op's loop reaches an operand.
enum class Reach {
  kNone,
  kDirect,    // where it lies
  kRepeated,  // as one value for each row
  kStaged,    // through a dense copy of the tile
  kSummed,    // through a dense tile that is then added to sums
};

// A summed output's float64 sums, which are written out when their scope ends.
struct SumLayout {
  enum class Scope { kTile, kInnerSweep, kTask };

  Scope scope;
  bool in_loop;      // consecutive rows go to the same sums, so the op's loop keeps their subtotals
  uint64_t spanned;  // a bit for each axis that they cover whole, and not just for one tile
  int64_t strides[kMaxRank];
  int64_t size;
};

// A tile is rows of columns. The columns are axes 0 to `last_column_axis`, flattened, and the rows
// run along `row_axis`: the next one, or the one that reads a transposed input in blocks.
//
// Tiles are visited along `order`, innermost first. Axes that some output is summed over come
// first, and one pass over them is a sweep. A task is one of a sweep's `segments`. With no sums,
// the axes of a broadcast input come first, so that its tile is fetched and staged once.
struct Traversal {
  explicit Traversal(const Launch& launch);

  int last_column_axis;
  int row_axis = -1;
  bool transposes = false;
  int64_t extents[kMaxRank];
  int64_t tile_elements = 1;

  Reach inputs[NPU_OPS_MAX_INPUTS];
  Reach outputs[NPU_OPS_MAX_OUTPUTS];
  SumLayout sums[NPU_OPS_MAX_OUTPUTS];

  int order[kMaxRank];
  int order_size = 0;
  int64_t counts[kMaxRank];  // of tiles, along each axis
  int64_t inner_sweep = 1;   // tiles; segments never split one
  int64_t sweep = 1;
  int64_t segments = 1;
  int64_t tasks = 1;

  int64_t FirstTile(int64_t task) const {
    const int64_t steps = sweep / inner_sweep;
    return task / segments * sweep + task % segments * steps / segments * inner_sweep;
  }

 private:
  void ChooseColumns(const Launch& launch, int64_t capacity);
  void ChooseShape(const Launch& launch);
  Reach Classify(const Launch& launch, const Operand& operand, bool is_output) const;
  uint64_t ReusingAxes(const Launch& launch) const;
  void ChooseOrder(const Launch& launch);
  void LayOutSums(const Launch& launch, int output, uint64_t swept);
};

constexpr NpuOpsDType ComputeType(NpuOpsDType result_type) {
  return result_type == NPU_OPS_FLOAT64 ? NPU_OPS_FLOAT64 : NPU_OPS_FLOAT32;
}

// Whether an op's loop reads and writes this dtype itself.
constexpr bool LoopTakes(NpuOpsDType dtype, NpuOpsDType result_type) {
  return dtype == result_type || dtype == ComputeType(result_type);
}

}  // namespace npu_ops::host
