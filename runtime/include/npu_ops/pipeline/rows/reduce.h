// Reduces a slab along its lines or across them, and spreads the results over a slab again. Every
// sum is pairwise. No padding takes part in a reduction along lines, whatever it holds.
#ifndef NPU_OPS_PIPELINE_ROWS_REDUCE_H_
#define NPU_OPS_PIPELINE_ROWS_REDUCE_H_

#include "npu_ops/pipeline/lines.h"
#include "npu_ops/pipeline/rows/program.h"

namespace npu_ops::pipeline::rows {

// With many short lines, a repeat takes one block from each of eight lines. The last repeat may
// reach past the last line, so buffers have room for a multiple of eight.
__aicore__ inline bool AreShort(int32_t lines, int32_t pitch) {
  return lines >= 2 * kBlockLanes && pitch <= kRepeatLanes / 2;
}

__aicore__ inline int32_t LinesOfRoom(int32_t lines, int32_t pitch) {
  return AreShort(lines, pitch) ? RoundUp(lines, kBlockLanes) : lines;
}

__aicore__ inline void ReducePairs(int32_t how, const Floats& to, const Floats& a, const Floats& b,
                                   int32_t count) {
  if (how == kSum) {
    AscendC::Add(to, a, b, count);
  } else if (how == kMax) {
    AscendC::Max(to, a, b, count);
  } else {
    AscendC::Min(to, a, b, count);
  }
}

// Strides are in blocks: from one repeat to the next, and between the blocks of the source.
__aicore__ inline void ReduceBlocks(int32_t how, const Floats& to, const Floats& from,
                                    uint64_t mask, int32_t repeats, int32_t to_stride,
                                    int32_t from_stride, int32_t block_stride = 1) {
  const uint64_t masks[2] = {mask, 0};
  if (how == kSum) {
    AscendC::BlockReduceSum(to, from, repeats, masks, to_stride, block_stride, from_stride);
  } else if (how == kMax) {
    AscendC::BlockReduceMax(to, from, repeats, masks, to_stride, block_stride, from_stride);
  } else {
    AscendC::BlockReduceMin(to, from, repeats, masks, to_stride, block_stride, from_stride);
  }
}

__aicore__ inline uint64_t FirstLanes(uint32_t count) { return ~uint64_t{0} >> (64 - count); }

// Reduces the blocks of each line from its repeat `first` on, an instruction for each repeat.
__aicore__ inline void ReduceDownLines(int32_t how, const Floats& to, uint32_t to_pitch,
                                       const Floats& from, const Shape& shape, uint32_t first) {
  for (int32_t lane = first * kRepeatLanes; lane < shape.width; lane += kRepeatLanes) {
    const uint64_t mask = FirstLanes(Smaller(kRepeatLanes, shape.width - lane));
    for (int32_t line = 0; line < shape.lines; line += kMostRepeats) {
      ReduceBlocks(how, to[line * to_pitch + lane / kBlockLanes], from[line * shape.pitch + lane],
                   mask, Smaller(kMostRepeats, shape.lines - line), to_pitch / kBlockLanes,
                   shape.pitch / kBlockLanes);
    }
  }
}

// Gives `to` a value for each line. Each round leaves an eighth of every line, at one end of
// `scratch` or the other, until the lines are single blocks, or many and short. If lines are whole
// repeats apart, one instruction reduces them all, and a second mends a last block that is short.
__aicore__ inline void ReduceAlong(int32_t how, const Floats& to, Floats from, const Shape& shape,
                                   const Floats& scratch) {
  const uint32_t lines = shape.lines;
  uint32_t width = shape.width, pitch = shape.pitch;
  const uint32_t eights = (lines + kBlockLanes - 1) / kBlockLanes;
  uint32_t free = 0;
  while (pitch > kBlockLanes && !AreShort(lines, pitch)) {
    const bool is_flat = pitch % kRepeatLanes == 0 || lines == 1;
    const uint32_t repeats =
        ((lines > 1 && is_flat ? pitch : width) + kRepeatLanes - 1) / kRepeatLanes;
    const uint32_t whole = width / kRepeatLanes;
    const Floats target = scratch[free];
    const bool has_tail = width % (is_flat ? kBlockLanes : kRepeatLanes) != 0;
    const bool goes_along = is_flat ? whole > 0 || !has_tail : lines < whole;
    for (uint32_t line = 0; goes_along && line < lines; line += is_flat ? lines : 1) {
      ReduceBlocks(how, target[line * repeats * kBlockLanes], from[line * pitch], ~uint64_t{0},
                   is_flat ? lines * repeats : whole, 1, kBlockLanes);
    }
    if (!goes_along || has_tail) {
      const Shape rest{static_cast<int32_t>(lines), static_cast<int32_t>(width),
                       static_cast<int32_t>(pitch), 0};
      ReduceDownLines(how, target, repeats * kBlockLanes, from, rest, goes_along ? whole : 0);
    }
    from = target;
    width = (width + kBlockLanes - 1) / kBlockLanes;
    pitch = repeats * kBlockLanes;
    free = free == 0 ? RoundUp(LinesOfRoom(lines, pitch) * pitch, kRepeatLanes) : 0;
  }
  for (uint32_t lane = 0; lane < width; lane += kBlockLanes) {
    const uint64_t mask =
        FirstLanes(Smaller<uint32_t>(kBlockLanes, width - lane)) * 0x0101010101010101;
    ReduceBlocks(how, lane == 0 ? to : scratch[free], from[lane], mask, eights, 1, pitch,
                 pitch / kBlockLanes);
    if (lane != 0) ReducePairs(how, to, to, scratch[free], eights * kBlockLanes);
  }
}

// Gives `to` one line. Each round combines the back half of the lines with the front half.
__aicore__ inline void ReduceAcross(int32_t how, const Floats& to, Floats from, const Shape& shape,
                                    const Floats& scratch) {
  if (shape.lines == 1) return Move(to, from, shape.pitch);
  for (int32_t lines = shape.lines; lines > 1;) {
    const int32_t front = (lines + 1) / 2, count = (lines - front) * shape.pitch;
    const Floats target = front == 1 ? to : scratch, back = from[front * shape.pitch];
    ReducePairs(how, target, from, back, count);
    if (lines == shape.lines && lines % 2 != 0) Move(target[count], from[count], shape.pitch);
    from = target;
    lines = front;
  }
}

// Strided instructions that cover a slab, with a source that is one line or a block for each line.
// A step leads from one instruction to the next, and a stride from one repeat to the next, in
// lanes.
struct Sweep {
  int32_t count, step, from_step;
  int32_t repeats, stride, from_stride;
  uint8_t block, from_block;  // the strides within a repeat, in blocks
  int32_t last_lanes = kRepeatLanes;

  __aicore__ static inline Sweep Over(const Shape& shape, bool from_blocks) {
    const int32_t lines = shape.lines, pitch = shape.pitch;
    const int32_t columns = RoundUp(pitch, kRepeatLanes) / kRepeatLanes;
    const int32_t per_line = from_blocks ? kBlockLanes : 0,
                  per_column = from_blocks ? 0 : kRepeatLanes;
    if (AreShort(lines, pitch)) {
      const int32_t blocks = pitch / kBlockLanes;
      return {blocks,
              kBlockLanes,
              per_column / kBlockLanes,
              RoundUp(lines, kBlockLanes) / kBlockLanes,
              kBlockLanes * pitch,
              kBlockLanes * per_line,
              static_cast<uint8_t>(blocks),
              from_blocks};
    }
    if (lines > 1 && (pitch % kRepeatLanes != 0 || GoesDown(pitch, lines, pitch))) {
      return {columns, kRepeatLanes, per_column,
              lines,   pitch,        per_line,
              1,       !from_blocks, pitch - (columns - 1) * kRepeatLanes};
    }
    return {lines, pitch, per_line, columns, kRepeatLanes, per_column, 1, !from_blocks};
  }
};

// Fills every line of `to` with the line `from`, or with its own value of `from`. With an
// Arithmetic, `to` gets `left` combined with that. Lines that are not whole repeats apart are at
// most kWidestPitch apart.
__aicore__ inline void SpreadOver(int32_t spreading, const Floats& to, Floats from,
                                  const Shape& shape, const Floats& scratch, const Floats& left) {
  const bool from_values = (spreading & kFromValues) != 0;
  const int32_t how = spreading & ~kFromValues;
  if (from_values) {
    const bool is_done = spreading == kFromValues && shape.pitch == kBlockLanes;
    ToBlocks(is_done ? to : scratch, from, shape.lines);
    if (is_done) return;
    from = scratch;
  }
  const Sweep sweep = Sweep::Over(shape, from_values);
  const auto blocks = static_cast<uint8_t>(sweep.stride / kBlockLanes);
  const auto from_blocks = static_cast<uint8_t>(sweep.from_stride / kBlockLanes);
  const AscendC::BinaryRepeatParams strides(sweep.block, sweep.block, sweep.from_block, blocks,
                                            blocks, from_blocks);
  for (int32_t i = 0; i < sweep.count; ++i) {
    const auto lanes =
        static_cast<uint64_t>(i + 1 == sweep.count ? sweep.last_lanes : kRepeatLanes);
    for (int32_t done = 0; done < sweep.repeats; done += kMostRepeats) {
      const auto now = static_cast<uint8_t>(Smaller(kMostRepeats, sweep.repeats - done));
      const int32_t lane = i * sweep.step + done * sweep.stride;
      const Floats source = from[i * sweep.from_step + done * sweep.from_stride];
      if (how == kTimes) {
        AscendC::Mul(to[lane], left[lane], source, lanes, now, strides);
      } else if (how == kMinus) {
        AscendC::Sub(to[lane], left[lane], source, lanes, now, strides);
#if !defined(__NPU_ARCH__) || __NPU_ARCH__ != 3510  // whose Div needs guard.h
      } else if (how == kOver) {
        AscendC::Div(to[lane], left[lane], source, lanes, now, strides);
#endif
      } else if (how == kPlus) {
        AscendC::Add(to[lane], left[lane], source, lanes, now, strides);
      } else {  // A shift by 0 keeps every bit, and runs at full rate on every chip.
        AscendC::ShiftLeft(
            As<uint32_t>(to[lane]), As<uint32_t>(source), 0u, lanes, now,
            AscendC::UnaryRepeatParams(sweep.block, sweep.from_block, blocks, from_blocks));
      }
    }
  }
}

}  // namespace npu_ops::pipeline::rows

#endif  // NPU_OPS_PIPELINE_ROWS_REDUCE_H_
