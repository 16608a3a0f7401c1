// What the host's planner tells the device program: the entry's one parameter.
//
// A launch is a box of elements, cut into tiles. A tile is what one round of copies moves, and its
// elements are numbered as lanes, densely and innermost axis first. The compute stage sees a chunk
// of those lanes at a time, so that copies can be long while scratch stays small.
#ifndef NPU_OPS_PIPELINE_TILING_H_
#define NPU_OPS_PIPELINE_TILING_H_

#include "npu_ops/kernel.h"

namespace npu_ops::pipeline {

constexpr int32_t kMaxAxes = 16;      // the planner turns further axes into further steps
constexpr int32_t kTileRank = 6;      // axes along which a tile is longer than one element
constexpr int32_t kBlockBytes = 32;   // the alignment of everything in UB
constexpr int32_t kRepeatLanes = 64;  // floats in one repeat of a vector instruction
constexpr int32_t kNone = -1;         // in place of a UB offset

template <typename T>
__aicore__ inline T Smaller(T a, T b) {
  return a < b ? a : b;
}

__aicore__ inline int32_t RoundUp(int32_t value, int32_t unit) {
  return (value + unit - 1) / unit * unit;
}

// An axis cut into `count` pieces. The first `wide` are `extent` long, the others `narrow`, and the
// last takes what is left, which is at most `extent`.
struct Cut {
  int64_t size, count, wide;
  int32_t extent, narrow;
};

__aicore__ inline int64_t Start(const Cut& cut, int64_t piece) {
  return piece * cut.narrow + Smaller(piece, cut.wide) * (cut.extent - cut.narrow);
}

__aicore__ inline int32_t Extent(const Cut& cut, int64_t piece) {
  if (piece == cut.count - 1) return static_cast<int32_t>(cut.size - Start(cut, piece));
  return piece < cut.wide ? cut.extent : cut.narrow;
}

// How an operand gets between its slot in a queue's buffer and the compute stage.
enum Route : int32_t {
  kAbsent,
  kScalar,  // `values` is a chunk of copies of one number
  kDirect,  // the slot holds float32 in lane order, and the compute stage uses it
  kCast,    // the slot is in lane order, and `values` is a converted chunk
  kHeld,    // `values` is the whole tile: rearranged, kept for later tiles, or summed
};

// One input or output.
struct Stream {
  uint64_t address;
  int64_t strides[kMaxAxes];  // in bytes, to the next element, or along `summed` to the next tile
  int64_t part_stride;        // in bytes, between the partial sums of two parts of a group
  int64_t run;                // this many tiles in a row have the same elements of the operand
  uint32_t summed;            // a bit for each axis that an output is summed along
  int32_t route, dtype, element_bytes;  // CANN allows only basic types in an entry's parameter
  float scalar;

  // `order` lists the tile's axes that the operand moves along. The first `row_axes` lie within a
  // row of a copy, those up to `copy_axes` count its rows, and the rest take a copy each.
  int8_t order[kTileRank];
  int16_t row_axes, copy_axes, moving_axes;
  int32_t pitch[kTileRank];  // in the slot, in elements
  int32_t staged;            // elements that the slot spans
  int32_t kept, terms;       // an output's lanes are `terms` terms of each of `kept` sums

  // Offsets in bytes: `slot` in the queue's buffer, the others in the work buffer.
  int32_t slot, slot_bytes, values;
  int32_t table;       // for Gather between slot and lanes, unless their orders agree
  int32_t fold_table;  // for Gather into `terms` rows of `kept`, unless the lanes are so already
  int32_t addend;      // a chunk of terms on their way into `values`, if `run` exceeds 1
  int32_t carry;       // the rounding errors of `values`, if the run is long
};

struct TileAxis {
  int32_t axis;   // in Tiling::cuts
  int32_t pitch;  // in lanes
  int32_t mask;   // if a sum runs along it and the last piece is short: that piece's lanes
};

struct Tiling {
  // Tiles are numbered along these, the first fastest. Cores share out parts of groups of
  // consecutive tiles; a part starts at a multiple of `grain` in its group.
  Cut cuts[kMaxAxes];
  int64_t groups, group_tiles, parts, grain;
  int32_t rank, tile_rank;
  TileAxis tile_axes[kTileRank];
  int32_t lanes, chunk;

  int32_t format;     // NpuOpsDType
  int32_t only_sums;  // this step adds up partial sums, and skips the compute stage
  Stream inputs[NPU_OPS_MAX_INPUTS];
  Stream outputs[NPU_OPS_MAX_OUTPUTS];

  int32_t in_bytes, out_bytes, work_bytes;  // each queue has two buffers of its size
  int32_t scratch, masks;                   // chunks, and bit masks of chunks
  int32_t temporary_count, mask_count;
  float attributes[NPU_OPS_MAX_ATTRIBUTES];
  int32_t ramp;                // a chunk of the byte offsets 0, 4, 8...
  int32_t spare, spare_lanes;  // floats on their way through a Gather
};
static_assert(sizeof(Tiling) % 8 == 0, "a launch's arguments are packed in 8-byte words");

}  // namespace npu_ops::pipeline

#endif  // NPU_OPS_PIPELINE_TILING_H_
