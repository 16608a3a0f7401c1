#include "backends/host/row_tiling.h"

#include <algorithm>

#include "backends/host/traversal.h"

namespace npu_ops::host {
namespace {

constexpr int64_t kTileElements = 8192;
constexpr int64_t kLongestSegment = 16384;
constexpr int64_t kWorthACall = 1024;       // elements; axes are not flattened to exceed it
constexpr int64_t kCacheBytes = 384 << 10;  // most of a small second-level cache
constexpr int64_t kMostRowsInLines = 128;   // a summed output adds these up in the compute type
constexpr int64_t kMostRowsInLanes = 1024;
constexpr int64_t kRowsThatShareSums = 16;
constexpr int64_t kSmallestPart = 32768;  // elements
constexpr int64_t kShortestPart = 256;    // along the row, so that joining parts costs little

// The outer axis along which more bytes are consecutive than along the row, or -1.
int ColumnAxis(const Launch& launch) {
  int64_t bytes[kMaxRank];
  std::fill_n(bytes, launch.rank, 0);
  const auto count = [&](const Operand& operand) {
    int closest = -1;
    for (int axis = 0; operand.is_tensor() && axis < launch.rank; ++axis) {
      const int64_t stride = operand.strides[axis];
      if (stride != 0 && (closest < 0 || stride < operand.strides[closest])) closest = axis;
    }
    if (closest >= 0)
      bytes[closest < launch.row_axes ? 0 : closest] += DistinctBytes(launch, operand);
  };
  std::ranges::for_each(launch.inputs, count);
  std::ranges::for_each(launch.outputs, count);
  const int axis = std::max_element(bytes, bytes + launch.rank) - bytes;
  return axis == 0 ? -1 : axis;
}

// What one element of a batch takes in the cache.
int64_t BytesPerElement(const Launch& launch, const NpuOpsRowLoops& loops) {
  int64_t bytes = 0;
  for (const Operand& input : launch.inputs) bytes += DistinctBytes(launch, input);
  const int held = loops.held_wires * ElementSize(ComputeType(launch.result_type));
  return std::max<int64_t>(bytes / launch.elements() + held, 1);
}

}  // namespace

RowTiling::RowTiling(const Launch& launch, const NpuOpsRowLoops& loops) {
  const int64_t length = launch.row_length(), rows = launch.elements() / length;
  const int column_axis = ColumnAxis(launch);
  Axes row, outer;
  if (column_axis >= 0) outer.Add(column_axis);
  for (int axis = 0; axis < launch.rank; ++axis) {
    extents[axis] = 1;
    if (axis != column_axis) (axis < launch.row_axes ? row : outer).Add(axis);
  }
  const bool is_short = length <= 4 + loops.block / 4 && rows > length;
  across = is_short || (column_axis >= 0 && 2 * rows >= loops.block);

  const int64_t rows_that_fit = kCacheBytes / BytesPerElement(launch, loops) / length;
  if (across) {
    fits = rows_that_fit >= std::min<int64_t>(rows, 128);
    const int64_t wanted = std::max<int64_t>(kTileElements / length, 256);
    const int64_t capacity =
        std::min(kMostRowsInLanes, fits ? std::min(rows_that_fit, wanted) : rows);
    batch_rows = Take(launch, outer, capacity, 128, loops.block, batch);
    segment_length = Take(launch, row, 2 * kTileElements / batch_rows, 16, 1, segment);
  } else {
    fits = rows_that_fit >= 1;
    const int64_t longest = length <= kLongestSegment ? length : kTileElements;
    segment_length = Take(launch, row, longest, kWorthACall, loops.block, segment);
    int64_t capacity = std::min({kTileElements / segment_length, kMostRowsInLines, rows_that_fit});
    // Strided rows share their cache lines, and a summed output's rows share their sums.
    const auto summed = [&](const Operand& output) { return IsSummed(launch, output); };
    if (!fits && (column_axis >= 0 || std::ranges::any_of(launch.outputs, summed))) {
      capacity = kRowsThatShareSums;
      segment = {};
      for (const int axis : row) extents[axis] = 1;
      segment_length = Take(launch, row, kWorthACall, kWorthACall, loops.block, segment);
    }
    batch_rows = Take(launch, outer, capacity, CeilDiv(kWorthACall, segment_length), 1, batch);
  }
  ChooseOrder(launch, outer);
  if (!fits) {
    const int64_t affordable =
        std::min(length * batch_rows / kSmallestPart, length / kShortestPart);
    most_parts = std::clamp<int64_t>(affordable, 1, segments);
  }
  for (int i = 0; i < launch.inputs.size(); ++i) {
    inputs[i] = Classify(launch, launch.inputs[i], false);
  }
  for (int i = 0; i < launch.outputs.size(); ++i) {
    outputs[i] = Classify(launch, launch.outputs[i], true);
  }
}

// Makes a box of the first axes, with at most `capacity` elements, and returns how many it has. It
// takes no further axis once it has `enough`, since a flattened operand may need a copy.
int64_t RowTiling::Take(const Launch& launch, const Axes& from, int64_t capacity, int64_t enough,
                        int64_t multiple, Axes& box) {
  int64_t elements = 1;
  for (const int axis : from) {
    int64_t extent = std::min(launch.sizes[axis], capacity / elements);
    if (extent < 2) break;
    if (extent < launch.sizes[axis] && extent > multiple) extent -= extent % multiple;
    box.Add(axis);
    elements *= extents[axis] = extent;
    if (extent < launch.sizes[axis] || elements >= enough) break;
  }
  return elements;
}

void RowTiling::ChooseOrder(const Launch& launch, Axes outer) {
  // A task that first runs along the axes of a sum touches few of its elements.
  const auto sums_along = [&](int axis) {
    return std::ranges::count_if(launch.outputs,
                                 [&](const Operand& output) { return output.strides[axis] == 0; });
  };
  for (int8_t* next = outer.begin(); next != outer.end(); ++next) {
    const auto place = std::find_if(outer.begin(), next,
                                    [&](int axis) { return sums_along(axis) < sums_along(*next); });
    std::rotate(place, next, next + 1);
  }
  for (int i = 0; i < launch.rank; ++i) {
    const bool in_row = i < launch.row_axes;
    const int axis = in_row ? i : outer[i - launch.row_axes];
    (in_row ? segments : batches) *= counts[axis] = CeilDiv(launch.sizes[axis], extents[axis]);
    if (counts[axis] > 1) order.Add(axis);
  }
}

Access RowTiling::Classify(const Launch& launch, const Operand& operand, bool is_output) const {
  const NpuOpsDType compute = ComputeType(launch.result_type);
  if (!operand.is_tensor()) return {false, true, true, compute, 0};
  // The one stride with which the operand steps through a box, or -1.
  const auto stride_through = [&](const Axes& box) -> int64_t {
    const int64_t first = box.size() == 0 ? 0 : operand.strides[box[0]];
    int64_t expected = first;
    for (const int axis : box) {
      if (operand.strides[axis] != expected) return -1;
      expected *= extents[axis];
    }
    return first;
  };
  const int64_t lane_stride = stride_through(lanes()), line_stride = stride_through(lines());
  if (is_output && IsSummed(launch, operand)) {
    return {false, false, !across && line_stride == 0, compute, 0};
  }
  if (!is_output && lane_stride == 0) return {false, true, line_stride == 0, compute, 0};
  const bool taken = LoopTakes(operand.dtype, launch.result_type);
  return {taken && lane_stride == 1 && line_stride >= 0, false, !is_output && line_stride == 0,
          taken ? operand.dtype : compute, line_stride * ElementSize(operand.dtype)};
}

void RowTiling::Locate(int64_t tile, int rank, int64_t* start) const {
  std::fill_n(start, rank, 0);
  for (const int axis : order) {
    start[axis] = tile % counts[axis] * extents[axis];
    tile /= counts[axis];
  }
}

}  // namespace npu_ops::host
