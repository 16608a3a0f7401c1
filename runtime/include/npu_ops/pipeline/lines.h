// Broadcasts and sums within the lines of a slab, by the strides of the repeat forms.
#ifndef NPU_OPS_PIPELINE_LINES_H_
#define NPU_OPS_PIPELINE_LINES_H_

#include "npu_ops/pipeline/work.h"

namespace npu_ops::pipeline {

constexpr int32_t kMostRepeats = 255;
constexpr int32_t kWidestPitch = 255 * kBlockLanes;

// A slab as `count` lines, `pitch` lanes apart, in each of which `seed` lanes recur up to `length`.
struct Lines {
  int32_t seed, length, count, pitch;

  __aicore__ inline Lines(const Tiling& tiling, const Period& period) : seed(period.seed) {
    const SlabAxis& axis = tiling.axes[period.axis];
    length = axis.extent * axis.pitch;
    pitch = period.axis + 1 < tiling.slab_rank ? tiling.axes[period.axis + 1].pitch : tiling.lanes;
    count = tiling.lanes / pitch;
  }
};

// Whether the repeats of an instruction had better go down the lines than along one.
__aicore__ inline bool GoesDown(int32_t width, int32_t lines, int32_t pitch) {
  return lines > 1 && pitch <= kWidestPitch && width <= lines * kRepeatLanes;
}

// Copies or adds lines, a repeat for each. With a block stride of 0, a line of `from` is one block.
template <bool kAdds>
__aicore__ inline void DownLines(const Floats& to, int32_t to_pitch, const Floats& from,
                                 int32_t from_pitch, uint16_t block_stride, int32_t width,
                                 int32_t lines) {
  const auto to_stride = static_cast<uint8_t>(to_pitch / kBlockLanes);
  const auto from_stride = static_cast<uint8_t>(from_pitch / kBlockLanes);
  for (int32_t line = 0; line < lines; line += kMostRepeats) {
    const auto repeats = static_cast<uint8_t>(Smaller(kMostRepeats, lines - line));
    for (int32_t column = 0; column < width; column += kRepeatLanes) {
      const auto lanes = static_cast<uint64_t>(Smaller(kRepeatLanes, width - column));
      const Floats target = to[line * to_pitch + column];
      const Floats source = from[line * from_pitch + column * block_stride];
      if constexpr (kAdds) {
        AscendC::Add(target, target, source, lanes, repeats,
                     AscendC::BinaryRepeatParams(1, 1, 1, to_stride, to_stride, from_stride));
      } else {  // A shift by 0 keeps every bit, and runs at full rate on every chip.
        AscendC::ShiftLeft(As<uint32_t>(target), As<uint32_t>(source), 0u, lanes, repeats,
                           AscendC::UnaryRepeatParams(1, block_stride, to_stride, from_stride));
      }
    }
  }
}

__aicore__ inline void CopyLines(const Floats& to, int32_t to_pitch, const Floats& from,
                                 int32_t from_pitch, int32_t width, int32_t lines) {
  if (GoesDown(width, lines, to_pitch)) {
    return DownLines<false>(to, to_pitch, from, from_pitch, 1, width, lines);
  }
  for (int32_t line = 0; line < lines; ++line)
    Move(to[line * to_pitch], from[line * from_pitch], width);
}

// Turns each of `count` values into a block.
__aicore__ inline void ToBlocks(const Floats& to, const Floats& from, int32_t count) {
  const int32_t repeats = RoundUp(count, kBlockLanes) / kBlockLanes;
  for (int32_t done = 0; done < repeats; done += kMostRepeats) {
    AscendC::Brcb(to[done * kRepeatLanes], from[done * kBlockLanes],
                  static_cast<uint8_t>(Smaller(kMostRepeats, repeats - done)),
                  AscendC::BrcbRepeatParams(1, 8));
  }
}

// Fills the lines from seeds of a few blocks. A repeat takes one block to eight places in its line.
__aicore__ inline void SpreadBlocks(const Floats& to, const Floats& seeds, const Lines& lines) {
  const int32_t period = lines.seed / kBlockLanes,
                blocks = RoundUp(lines.length, kBlockLanes) / kBlockLanes;
  const AscendC::UnaryRepeatParams strides(static_cast<uint16_t>(period), 0,
                                           static_cast<uint8_t>(lines.pitch / kBlockLanes),
                                           static_cast<uint8_t>(period));
  for (int32_t line = 0; line < lines.count; line += kMostRepeats) {
    const auto repeats = static_cast<uint8_t>(Smaller(kMostRepeats, lines.count - line));
    for (int32_t phase = 0; phase < period; ++phase) {
      const auto block = As<uint32_t>(seeds)[line * lines.seed + phase * kBlockLanes];
      int32_t lane = line * lines.pitch + phase * kBlockLanes;
      for (int32_t left = (blocks - phase + period - 1) / period; left > 0; left -= 8) {
        AscendC::ShiftLeft(As<uint32_t>(to)[lane], block, 0u,
                           static_cast<uint64_t>(Smaller(8, left) * kBlockLanes), repeats, strides);
        lane += 8 * lines.seed;
      }
    }
  }
}

// Every so many lines start at the same lane of a block.
__aicore__ inline int32_t LinesInStep(int32_t pitch) {
  int32_t lines = 1;
  while (lines * pitch % kBlockLanes != 0) lines *= 2;
  return lines;
}

// Fills each line from one block, where lines start off a block. Those in step share a mask.
__aicore__ inline void SpreadUnaligned(const Floats& to, const Floats& blocks, const Lines& lines) {
  const int32_t step = LinesInStep(lines.pitch);
  const AscendC::UnaryRepeatParams strides(
      1, 0, static_cast<uint8_t>(step * lines.pitch / kBlockLanes), static_cast<uint8_t>(step));
  for (int32_t group = 0; group < lines.count; group += step * kMostRepeats) {
    for (int32_t line = group; line < Smaller(group + step, lines.count); ++line) {
      const int32_t repeats = Smaller(kMostRepeats, (lines.count - line + step - 1) / step);
      const int32_t end = line * lines.pitch + lines.length;
      for (int32_t lane = line * lines.pitch; lane < end;) {
        const int32_t skipped = lane % kBlockLanes;
        const int32_t count = Smaller(kRepeatLanes - skipped, end - lane);
        uint64_t mask[2] = {~uint64_t{0} >> (kRepeatLanes - count) << skipped, 0};
        AscendC::ShiftLeft(As<uint32_t>(to)[lane - skipped],
                           As<uint32_t>(blocks)[line * kBlockLanes], 0u, mask,
                           static_cast<uint8_t>(repeats), strides);
        lane += count;
      }
    }
  }
}

// Fills the lines from their seeds, which lie one after another.
__aicore__ inline void Spread(const Floats& to, const Floats& seeds, const Lines& lines) {
  const int32_t seed = lines.seed, copies = lines.length / seed;
  if (lines.count > 1 && lines.pitch % kBlockLanes != 0) return SpreadUnaligned(to, seeds, lines);
  if (seed < kRepeatLanes && GoesDown(lines.length / 2, lines.count, lines.pitch)) {
    return SpreadBlocks(to, seeds, lines);
  }
  if (seed == kBlockLanes) {
    const int32_t whole = lines.length / kRepeatLanes, rest = lines.length % kRepeatLanes;
    for (int32_t line = 0; line < lines.count; ++line) {
      const Floats start = to[line * lines.pitch], block = seeds[line * kBlockLanes];
      DownLines<false>(start, kRepeatLanes, block, 0, 0, kRepeatLanes, whole);
      DownLines<false>(start[whole * kRepeatLanes], 0, block, 0, 0, rest, 1);
    }
    return;
  }
  if (copies > lines.count) {
    for (int32_t line = 0; line < lines.count; ++line) {
      CopyLines(to[line * lines.pitch], seed, seeds[line * seed], 0, seed, copies);
    }
  } else {
    for (int32_t copy = 0; copy < copies; ++copy) {
      CopyLines(to[copy * seed], lines.pitch, seeds, seed, seed, lines.count);
    }
  }
  if (const int32_t rest = lines.length % seed; rest != 0) {
    CopyLines(to[copies * seed], lines.pitch, seeds, seed, rest, lines.count);
  }
}

// Adds each line's back half to its front half, until only the seed is left.
__aicore__ inline void Halve(const Floats& lanes, int32_t seed, int32_t length, int32_t lines,
                             int32_t pitch) {
  for (int32_t seeds = (length + seed - 1) / seed; seeds > 1;) {
    seeds = (seeds + 1) >> 1;
    const int32_t front = seeds * seed, width = length - front;
    if (GoesDown(width, lines, pitch)) {
      DownLines<true>(lanes, pitch, lanes[front], pitch, 1, width, lines);
    } else {
      for (int32_t line = 0; line < lines; ++line) {
        const Floats sums = lanes[line * pitch];
        AscendC::Add(sums, sums, sums[front], width);
      }
    }
    length = front;
  }
}

// The sums of `count` blocks that are `stride` blocks apart, side by side.
__aicore__ inline void SumBlocks(const Floats& to, const Floats& from, int32_t count,
                                 int32_t stride) {
  for (int32_t done = 0; done < count;) {
    const int32_t repeats = count - done < 8 ? 1 : Smaller(kMostRepeats, (count - done) / 8);
    const int32_t blocks = Smaller(8, count - done);
    AscendC::BlockReduceSum(to[done], from[done * stride * kBlockLanes], repeats,
                            blocks * kBlockLanes, 1, stride, 8 * stride);
    done += repeats * blocks;
  }
}

}  // namespace npu_ops::pipeline

#endif  // NPU_OPS_PIPELINE_LINES_H_
