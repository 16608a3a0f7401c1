// Reduces a slab along its lines or across them, and spreads the results over a slab again. Every
// sum is pairwise. No padding takes part in a reduction along lines, whatever it holds.
#ifndef NPU_OPS_PIPELINE_ROWS_REDUCE_H_
#define NPU_OPS_PIPELINE_ROWS_REDUCE_H_

#include "npu_ops/pipeline/lines.h"
#include "npu_ops/pipeline/rows/program.h"

namespace npu_ops::pipeline::rows {

// Instructions that each reduce the blocks of some repeats. Strides are in lanes.
struct BlockReductions {
  uint64_t mask;
  int32_t repeats, to_stride, from_stride;  // from one repeat to the next
  int32_t count = 1, to_step = 0, from_step = 0;

  __aicore__ inline void Issue(int32_t how, const Floats& to, const Floats& from) const {
    const uint64_t masks[2] = {mask, 0};
    const int32_t to_blocks = to_stride / kBlockLanes, from_blocks = from_stride / kBlockLanes;
    for (int32_t i = 0; i < count; ++i) {
      for (int32_t done = 0; done < repeats; done += kMostRepeats) {
        const Floats target = to[i * to_step + done * to_stride];
        const Floats source = from[i * from_step + done * from_stride];
        const int32_t now = Smaller(kMostRepeats, repeats - done);
        if (how == kSum) {
          AscendC::BlockReduceSum(target, source, now, masks, to_blocks, 1, from_blocks);
        } else if (how == kMax) {
          AscendC::BlockReduceMax(target, source, now, masks, to_blocks, 1, from_blocks);
        } else {
          AscendC::BlockReduceMin(target, source, now, masks, to_blocks, 1, from_blocks);
        }
      }
    }
  }
};

__aicore__ inline uint64_t FirstLanes(int32_t count) { return (uint64_t{1} << count) - 1; }

// Gives `to` a value for each line. Each round leaves an eighth of every line, at one end of
// `scratch` or the other, until the lines are single blocks side by side.
__aicore__ inline void ReduceAlong(int32_t how, const Floats& to, Floats from, Shape shape,
                                   const Floats& scratch) {
  const int32_t lines = shape.lines;
  for (int32_t free = 0;;) {
    const int32_t whole = shape.width / kRepeatLanes, rest = shape.width % kRepeatLanes;
    const int32_t pitch = (whole + (rest != 0)) * kBlockLanes;
    const bool is_last = shape.pitch == kBlockLanes || (lines == 1 && shape.width <= kBlockLanes);
    const Floats target = is_last ? to : scratch[free];
    BlockReductions bulk{~uint64_t{0}, 0, kBlockLanes, kRepeatLanes};
    bool has_tail = rest != 0;
    if (is_last) {
      bulk.mask = FirstLanes(shape.width) * 0x0101010101010101;
      bulk.repeats = RoundUp(lines, kBlockLanes) / kBlockLanes;
      has_tail = false;
    } else if (rest % kBlockLanes == 0 && (lines == 1 || shape.pitch == pitch * kBlockLanes)) {
      bulk.repeats = lines * pitch / kBlockLanes;
      has_tail = false;
    } else if (whole > 1 && shape.pitch == pitch * kBlockLanes) {
      bulk.repeats = lines * pitch / kBlockLanes - 1;
    } else if (lines < whole) {
      bulk = {bulk.mask, whole, kBlockLanes, kRepeatLanes, lines, pitch, shape.pitch};
    } else {
      bulk = {bulk.mask, lines, pitch, shape.pitch, whole, kBlockLanes, kRepeatLanes};
    }
    bulk.Issue(how, target, from);
    if (is_last) return;
    if (has_tail) {
      const BlockReductions tail{FirstLanes(rest), lines, pitch, shape.pitch};
      tail.Issue(how, target[whole * kBlockLanes], from[whole * kRepeatLanes]);
    }
    from = target;
    shape = {lines, RoundUp(shape.width, kBlockLanes) / kBlockLanes, pitch};
    free = free == 0 ? RoundUp(lines * pitch, kRepeatLanes) : 0;
  }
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

// Fills every line of `to` with the line `from`, or with its own value of `from`. With
// kSubtracting, writes `minuend` less that. Lines that are not whole repeats apart are at most
// kWidestPitch apart.
__aicore__ inline void SpreadOver(int32_t spreading, const Floats& to, Floats from,
                                  const Shape& shape, const Floats& scratch,
                                  const Floats& minuend) {
  const bool from_values = (spreading & kFromValues) != 0;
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
      if ((spreading & kSubtracting) != 0) {
        AscendC::Sub(to[lane], minuend[lane], source, lanes, now,
                     AscendC::BinaryRepeatParams(1, 1, !from_values, blocks, blocks, from_blocks));
      } else {  // Adding an integer 0 keeps every bit.
        AscendC::Adds(As<int32_t>(to[lane]), As<int32_t>(source), int32_t{0}, lanes, now,
                      AscendC::UnaryRepeatParams(1, !from_values, blocks, from_blocks));
      }
    }
  }
}

}  // namespace npu_ops::pipeline::rows

#endif  // NPU_OPS_PIPELINE_ROWS_REDUCE_H_
