// What the planner tells the device program. docs/internals/planner.md has a worked example.
//
// A launch is a box of elements, cut into slabs. A slab is what one round of copies moves, and its
// elements are numbered as lanes, innermost axis first. The compute stage sees a tile of those
// lanes at a time, so that copies can be long while temporaries stay small.
//
// CANN allows only basic types in an entry's parameter. Each struct is a whole number of 8-byte
// words, so that the planner can write a parameter one member after another.
#ifndef NPU_OPS_PIPELINE_PARAMETERS_H_
#define NPU_OPS_PIPELINE_PARAMETERS_H_

#include "npu_ops/kernel.h"

namespace npu_ops::pipeline {

constexpr int32_t kOrdinaryAxes = 6;
constexpr int32_t kMaxAxes = 16;      // the planner turns further axes into further steps
constexpr int32_t kSlabRank = 6;      // axes along which a slab is longer than one element
constexpr int32_t kBlockBytes = 32;   // the alignment of everything in UB
constexpr int32_t kBlockLanes = 8;    // floats in a block
constexpr int32_t kRepeatLanes = 64;  // floats in one repeat of a vector instruction

using Offset = uint16_t;  // in blocks, from the start of a buffer in UB
constexpr Offset kNone = 0xffff;

template <typename T>
__aicore__ inline T Smaller(T a, T b) {
  return a < b ? a : b;
}

__aicore__ inline int32_t RoundUp(uint32_t value, uint32_t unit) {
  return static_cast<int32_t>((value + unit - 1) / unit * unit);
}

// An axis cut into `count` pieces. The first `wide` are `extent` long, the others `narrow`, and the
// last takes what is left, which is at most `extent`. Only a dense launch has two lengths.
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

// How a core's UB is divided: two queues of two buffers each, and a work buffer.
struct alignas(8) Buffers {
  int32_t in_bytes, out_bytes, work_bytes;
  int32_t tile;  // in lanes
  Offset temporaries, masks;
  Offset ramp;         // a tile of the byte offsets 0, 4, 8...
  Offset guard;        // the tile of guard.h, and then its masks
  uint16_t staggered;  // a bit for each temporary that starts 256 bytes late
  uint8_t temporary_count, mask_count;
  uint8_t result_type;
  uint8_t only_sums;      // this step copies or sums its input, and skips the compute stage
  uint8_t fills_padding;  // so that what was left in UB does not choose a kernel's path
};

// How an operand gets between its slot in a queue's buffer and the compute stage.
enum Route : uint8_t {
  kAbsent,
  kField,   // `values` is the whole slab, and the first field of its record does the moving
  kScalar,  // `values` is a tile of copies of one number
  kDirect,  // the slot holds float32 in lane order, and the compute stage uses it
  kCast,    // the slot is in lane order, and `values` is a converted tile
  kHeld,    // `values` is the whole slab: rearranged, kept for later slabs, or summed
};

// One input or output. This is all that a dense launch needs of it.
struct Placement {
  uint64_t address;  // or a scalar's bits
  Offset slot, values;
  uint8_t route, dtype, element_bytes;
  uint8_t bypasses_l2;
};

// The copies between an operand's slab and its slot. `order` lists the slab's axes that it moves
// along. The first `line_axes` lie within a line of a copy, those up to `copy_axes` count its
// lines, and the rest take a copy each.
struct Staging {
  int32_t elements;           // that the slot spans
  uint16_t pitch[kSlabRank];  // in the slot, in elements
  int8_t order[kSlabRank];
  int8_t line_axes, copy_axes, moving_axes;
  int8_t fields;  // adjacent elements that move as one: a record, such as a box's four corners
};

// An operand that is broadcast or summed along the slab's axis `axis` repeats itself after `seed`
// lanes, which are whole blocks. Only those need a Gather; plain instructions do the rest.
struct Period {
  uint16_t seed;  // 0 if it is not used
  int16_t axis;
};

// An operand's way between global memory and the lanes of a slab.
struct alignas(8) Passage {
  Staging staging;
  Period period;
  Offset table;       // for Gather between the slot and the lanes or seeds, unless they agree
  uint16_t run_axes;  // the operand keeps its elements while only so many loops advance
};

// An output's sums. Slabs are added lane by lane in batches, and a batch is folded to `kept` sums.
struct Sums {
  int64_t part_stride;  // in bytes, between the partial sums of two parts of a group
  int32_t kept, terms;  // after the period, the lanes hold `terms` terms of each sum
  uint16_t axes;        // a bit for each that is summed along
  Offset fold_table;    // for Gather into `terms` lines of `kept`
  Offset addend;        // a tile on its way into the batch, if a run has several slabs
  Offset total, carry;  // the batches so far and their rounding errors, if it has several batches
  uint8_t by_blocks;    // each line has one sum, which takes no Gather
};

struct SlabAxis {
  uint16_t axis;          // in the cuts
  uint16_t extent, last;  // of a whole piece, and of the last
  uint16_t pitch;         // in lanes
  Offset mask;            // if a sum runs along it and the last piece is short: that piece's lanes
};

// Slabs are numbered along the cuts, the first fastest. Cores share out parts of groups of
// consecutive slabs; a part starts at a multiple of `grain` in its group.
struct Tiling {
  int64_t groups, group_slabs, parts, grain;
  SlabAxis axes[kSlabRank];
  int32_t lanes;
  int32_t table_piece;  // the lanes of a table that are worked out at a time
  Offset spare;         // floats on their way through a Gather, among the idle temporaries
  uint8_t rank, slab_rank;
};

__aicore__ constexpr int32_t AttributeRoom(int32_t attributes) { return attributes / 2 * 2 + 2; }

template <typename Kernel>
struct Common {
  Buffers buffers;
  float attributes[AttributeRoom(Kernel::kAttributes)];
  Placement operands[Kernel::kInputs + Kernel::kOutputs];  // the inputs first
};

// The parameter for operands that are all contiguous or scalars, and for a fill.
template <typename Kernel>
struct Dense {
  Common<Kernel> common;
  Cut cut;
};

// The parameter for any others.
template <typename Kernel, int32_t kAxes>
struct Tiled {
  Common<Kernel> common;
  Cut cuts[kAxes];
  Tiling tiling;
  Passage passages[Kernel::kInputs + Kernel::kOutputs];
  Sums sums[Kernel::kOutputs];
  // In bytes, to the next element, or along a summed axis to the next slab's partial sum.
  int64_t strides[(Kernel::kInputs + Kernel::kOutputs) * kAxes];
};

// Either parameter, whatever its kernel and its room for axes.
struct StepView {
  const Buffers* buffers;
  const float* attributes;
  const Placement* operands;
  int32_t inputs, outputs;
  const Cut* cuts;

  const Tiling* tiling = nullptr;
  const Passage* passages = nullptr;
  const Sums* sums = nullptr;
  const int64_t* strides = nullptr;
  int32_t axes = 0;

  __aicore__ inline const Placement& Output(int32_t index) const {
    return operands[inputs + index];
  }
  __aicore__ inline const int64_t* StridesOf(int32_t operand) const {
    return strides + operand * axes;
  }
  __aicore__ inline uint32_t SummedAxes(int32_t operand) const {
    return operand < inputs ? 0 : sums[operand - inputs].axes;
  }
};

template <typename Kernel>
__aicore__ inline StepView ViewOf(const Common<Kernel>& common, const Cut* cuts) {
  return {&common.buffers, common.attributes, common.operands,
          Kernel::kInputs, Kernel::kOutputs,  cuts};
}

template <typename Kernel>
__aicore__ inline StepView ViewOf(const Dense<Kernel>& parameter) {
  return ViewOf(parameter.common, &parameter.cut);
}

template <typename Kernel, int32_t kAxes>
__aicore__ inline StepView ViewOf(const Tiled<Kernel, kAxes>& parameter) {
  StepView step = ViewOf(parameter.common, parameter.cuts);
  step.tiling = &parameter.tiling;
  step.passages = parameter.passages;
  step.sums = parameter.sums;
  step.strides = parameter.strides;
  step.axes = kAxes;
  return step;
}

}  // namespace npu_ops::pipeline

#endif  // NPU_OPS_PIPELINE_PARAMETERS_H_
