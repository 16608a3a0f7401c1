// Reduces a slab along its lines or across them, and spreads the results over a slab again. Every
// sum is pairwise. No padding takes part in a reduction along lines, whatever it holds.
#ifndef NPU_OPS_PIPELINE_ROWS_REDUCE_H_
#define NPU_OPS_PIPELINE_ROWS_REDUCE_H_

#include "npu_ops/pipeline/lines.h"
#include "npu_ops/pipeline/rows/program.h"

namespace npu_ops::pipeline::rows {

// Strides are in blocks, from one repeat to the next.
__aicore__ inline void ReduceBlocks(int32_t how, const Floats& to, const Floats& from,
                                    uint64_t mask, int32_t repeats, int32_t to_stride,
                                    int32_t from_stride) {
  const uint64_t masks[2] = {mask, 0};
  if (how == kSum) {
    AscendC::BlockReduceSum(to, from, repeats, masks, to_stride, 1, from_stride);
  } else if (how == kMax) {
    AscendC::BlockReduceMax(to, from, repeats, masks, to_stride, 1, from_stride);
  } else {
    AscendC::BlockReduceMin(to, from, repeats, masks, to_stride, 1, from_stride);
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
// `scratch` or the other, until the lines are single blocks side by side. If lines are whole
// repeats apart, one instruction reduces them all, and a second mends a last block that is short.
__aicore__ inline void ReduceAlong(int32_t how, const Floats& to, Floats from, const Shape& shape,
                                   const Floats& scratch) {
  const uint32_t lines = shape.lines;
  uint32_t width = shape.width, pitch = shape.pitch;
  for (uint32_t free = 0; pitch > kBlockLanes;) {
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
    free = free == 0 ? RoundUp(lines * pitch, kRepeatLanes) : 0;
  }
  ReduceBlocks(how, to, from, FirstLanes(width) * 0x0101010101010101,
               (lines + kBlockLanes - 1) / kBlockLanes, 1, kBlockLanes);
}

// Gives `to` one line. Each round combines the back half of the lines with the front half.
__aicore__ inline void ReduceAcross(int32_t how, const Floats& to, Floats from, const Shape& shape,
                                    const Floats& scratch) {
  if (shape.lines == 1) return Move(to, from, shape.pitch);
  for (int32_t lines = shape.lines; lines > 1;) {
    const int32_t front = (lines + 1) / 2, count = (lines - front) * shape.pitch;
    const Floats target = front == 1 ? to : scratch, back = from[front * shape.pitch];
    if (how == kSum) {
      AscendC::Add(target, from, back, count);
    } else if (how == kMax) {
      AscendC::Max(target, from, back, count);
    } else {
      AscendC::Min(target, from, back, count);
    }
    if (lines == shape.lines && lines % 2 != 0) Move(target[count], from[count], shape.pitch);
    from = target;
    lines = front;
  }
}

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
  const int32_t columns = RoundUp(shape.pitch, kRepeatLanes) / kRepeatLanes;
  const bool goes_down = shape.lines > 1 && (shape.pitch % kRepeatLanes != 0 ||
                                             GoesDown(shape.pitch, shape.lines, shape.pitch));
  const int32_t count = goes_down ? columns : shape.lines;
  const int32_t repeats = goes_down ? shape.lines : columns;
  // In lanes, from one instruction to the next and from one repeat to the next.
  const int32_t step = goes_down ? kRepeatLanes : shape.pitch;
  const int32_t stride = goes_down ? shape.pitch : kRepeatLanes;
  const int32_t moving = from_values ? kBlockLanes : kRepeatLanes;
  const int32_t from_step = goes_down != from_values ? moving : 0, from_stride = moving - from_step;
  const auto blocks = static_cast<uint8_t>(stride / kBlockLanes);
  const auto from_blocks = static_cast<uint8_t>(from_stride / kBlockLanes);
  for (int32_t i = 0; i < count; ++i) {
    const auto lanes = static_cast<uint64_t>(
        goes_down ? Smaller(kRepeatLanes, shape.pitch - i * kRepeatLanes) : kRepeatLanes);
    for (int32_t done = 0; done < repeats; done += kMostRepeats) {
      const auto now = static_cast<uint8_t>(Smaller(kMostRepeats, repeats - done));
      const int32_t lane = i * step + done * stride;
      const Floats source = from[i * from_step + done * from_stride];
      const AscendC::BinaryRepeatParams strides(1, 1, !from_values, blocks, blocks, from_blocks);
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
        AscendC::ShiftLeft(As<uint32_t>(to[lane]), As<uint32_t>(source), 0u, lanes, now,
                           AscendC::UnaryRepeatParams(1, !from_values, blocks, from_blocks));
      }
    }
  }
}

}  // namespace npu_ops::pipeline::rows

#endif  // NPU_OPS_PIPELINE_ROWS_REDUCE_H_
