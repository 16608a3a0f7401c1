// How the host cuts a row kernel's launch into tiles, and those into tasks for threads. It depends
// on the launch alone, which is why reductions come out the same on any number of threads.
//
// A batch is a box of rows, and a segment is a box of the row's axes. A tile is one segment of one
// batch. A pass sees a tile as lines of lanes. Most often a line is one row's segment. For rows
// that are very short or lie in columns, the lanes run across the batch's rows instead.
#pragma once

#include <cstdint>

#include "launch/launch.h"

namespace npu_ops::host {

class Axes {
 public:
  void Add(int axis) { axes_[size_++] = axis; }
  int size() const { return size_; }
  int operator[](int index) const { return axes_[index]; }
  int8_t* begin() { return axes_; }
  int8_t* end() { return axes_ + size_; }
  const int8_t* begin() const { return axes_; }
  const int8_t* end() const { return axes_ + size_; }

 private:
  int8_t axes_[kMaxRank];
  int size_ = 0;
};

// How a pass reaches an operand that has a value for each element.
struct Access {
  bool direct;         // where it lies, and otherwise through a packed copy
  bool same_in_lanes;  // the copy has one value for each line
  bool same_in_lines;  // the copy has one line. A summed output's lines are added up in it
  NpuOpsDType dtype;   // as the pass sees it
  int64_t pitch;       // the bytes from one line to the next, if it is direct
};

struct RowTiling {
  RowTiling(const Launch& launch, const NpuOpsRowLoops& loops);

  const Axes& lanes() const { return across ? batch : segment; }
  const Axes& lines() const { return across ? segment : batch; }

  bool across;
  Axes batch, segment;  // innermost first. Only the last axis of each may be cut
  int64_t extents[kMaxRank], counts[kMaxRank];  // a tile's size along each axis, and their number
  int64_t batch_rows = 1, segment_length = 1, batches = 1, segments = 1;
  // Tiles are numbered along the axes that are cut, in this order, which has the row's first.
  Axes order;
  // A batch stays in the cache from one pass to the next, with its held wires.
  bool fits;
  // So many tasks may share each batch, a range of its segments each.
  int64_t most_parts = 1;

  Access inputs[NPU_OPS_MAX_INPUTS], outputs[NPU_OPS_MAX_OUTPUTS];

  // Sets the index of a tile's first element along each axis.
  void Locate(int64_t tile, int rank, int64_t* start) const;

 private:
  int64_t Take(const Launch& launch, const Axes& from, int64_t capacity, int64_t enough,
               int64_t multiple, Axes& box);
  void ChooseOrder(const Launch& launch, Axes outer);
  Access Classify(const Launch& launch, const Operand& operand, bool is_output) const;
};

// A task is a range of whole batches, or if there are several parts, one part of one batch.
struct Tasks {
  int64_t count, parts;

  int64_t FirstTile(const RowTiling& tiling, int64_t task) const {
    if (parts == 1) return task * tiling.batches / count * tiling.segments;
    return task / parts * tiling.segments + task % parts * tiling.segments / parts;
  }
};

}  // namespace npu_ops::host
