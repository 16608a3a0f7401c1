// Broadcasts and sums within the rows of a slab, by the strides of the repeat forms.
#ifndef NPU_OPS_PIPELINE_ROWS_H_
#define NPU_OPS_PIPELINE_ROWS_H_

#include "npu_ops/pipeline/work.h"

namespace npu_ops::pipeline {

constexpr int32_t kMostRepeats = 255;
constexpr int32_t kWidestPitch = 255 * kBlockLanes;

// A slab as `count` rows, `pitch` lanes apart, in each of which `seed` lanes recur up to `length`.
struct Rows {
  int32_t seed, length, count, pitch;

  __aicore__ inline Rows(const Tiling& tiling, const Period& period) : seed(period.seed) {
    const SlabAxis& axis = tiling.axes[period.axis];
    length = axis.extent * axis.pitch;
    pitch = period.axis + 1 < tiling.slab_rank ? tiling.axes[period.axis + 1].pitch : tiling.lanes;
    count = tiling.lanes / pitch;
  }
};

// Whether the repeats of an instruction had better go down the rows than along one.
__aicore__ inline bool GoesDown(int32_t width, int32_t rows, int32_t pitch) {
  return rows > 1 && pitch <= kWidestPitch && width <= rows * kRepeatLanes;
}

// Copies or adds rows, a repeat for each. With a block stride of 0, a row of `from` is one block.
template <bool kAdds>
__aicore__ inline void DownRows(const Floats& to, int32_t to_pitch, const Floats& from,
                                int32_t from_pitch, uint16_t block_stride, int32_t width,
                                int32_t rows) {
  const auto to_stride = static_cast<uint8_t>(to_pitch / kBlockLanes);
  const auto from_stride = static_cast<uint8_t>(from_pitch / kBlockLanes);
  for (int32_t row = 0; row < rows; row += kMostRepeats) {
    const auto repeats = static_cast<uint8_t>(Smaller(kMostRepeats, rows - row));
    for (int32_t column = 0; column < width; column += kRepeatLanes) {
      const auto lanes = static_cast<uint64_t>(Smaller(kRepeatLanes, width - column));
      const Floats target = to[row * to_pitch + column];
      const Floats source = from[row * from_pitch + column * block_stride];
      if constexpr (kAdds) {
        AscendC::Add(target, target, source, lanes, repeats,
                     AscendC::BinaryRepeatParams(1, 1, 1, to_stride, to_stride, from_stride));
      } else {  // Adding an integer 0 keeps every bit.
        AscendC::Adds(As<int32_t>(target), As<int32_t>(source), int32_t{0}, lanes, repeats,
                      AscendC::UnaryRepeatParams(1, block_stride, to_stride, from_stride));
      }
    }
  }
}

__aicore__ inline void CopyRows(const Floats& to, int32_t to_pitch, const Floats& from,
                                int32_t from_pitch, int32_t width, int32_t rows) {
  if (GoesDown(width, rows, to_pitch)) {
    return DownRows<false>(to, to_pitch, from, from_pitch, 1, width, rows);
  }
  for (int32_t row = 0; row < rows; ++row) Move(to[row * to_pitch], from[row * from_pitch], width);
}

// Fills the rows from seeds of a few blocks. A repeat takes one block to eight places in its row.
__aicore__ inline void SpreadBlocks(const Floats& to, const Floats& seeds, const Rows& rows) {
  const int32_t period = rows.seed / kBlockLanes,
                blocks = RoundUp(rows.length, kBlockLanes) / kBlockLanes;
  const AscendC::UnaryRepeatParams strides(static_cast<uint16_t>(period), 0,
                                           static_cast<uint8_t>(rows.pitch / kBlockLanes),
                                           static_cast<uint8_t>(period));
  for (int32_t row = 0; row < rows.count; row += kMostRepeats) {
    const auto repeats = static_cast<uint8_t>(Smaller(kMostRepeats, rows.count - row));
    for (int32_t phase = 0; phase < period; ++phase) {
      const auto block = As<int32_t>(seeds)[row * rows.seed + phase * kBlockLanes];
      int32_t lane = row * rows.pitch + phase * kBlockLanes;
      for (int32_t left = (blocks - phase + period - 1) / period; left > 0; left -= 8) {
        AscendC::Adds(As<int32_t>(to)[lane], block, int32_t{0},
                      static_cast<uint64_t>(Smaller(8, left) * kBlockLanes), repeats, strides);
        lane += 8 * rows.seed;
      }
    }
  }
}

// Every so many rows start at the same lane of a block.
__aicore__ inline int32_t RowsInStep(int32_t pitch) {
  int32_t rows = 1;
  while (rows * pitch % kBlockLanes != 0) rows *= 2;
  return rows;
}

// Fills each row from one block, where rows start off a block. Those in step share a mask.
__aicore__ inline void SpreadUnaligned(const Floats& to, const Floats& blocks, const Rows& rows) {
  const int32_t step = RowsInStep(rows.pitch);
  const AscendC::UnaryRepeatParams strides(
      1, 0, static_cast<uint8_t>(step * rows.pitch / kBlockLanes), static_cast<uint8_t>(step));
  for (int32_t group = 0; group < rows.count; group += step * kMostRepeats) {
    for (int32_t row = group; row < Smaller(group + step, rows.count); ++row) {
      const int32_t repeats = Smaller(kMostRepeats, (rows.count - row + step - 1) / step);
      const int32_t end = row * rows.pitch + rows.length;
      for (int32_t lane = row * rows.pitch; lane < end;) {
        const int32_t skipped = lane % kBlockLanes;
        const int32_t count = Smaller(kRepeatLanes - skipped, end - lane);
        uint64_t mask[2] = {~uint64_t{0} >> (kRepeatLanes - count) << skipped, 0};
        AscendC::Adds(As<int32_t>(to)[lane - skipped], As<int32_t>(blocks)[row * kBlockLanes],
                      int32_t{0}, mask, static_cast<uint8_t>(repeats), strides);
        lane += count;
      }
    }
  }
}

// Fills the rows from their seeds, which lie one after another.
__aicore__ inline void Spread(const Floats& to, const Floats& seeds, const Rows& rows) {
  const int32_t seed = rows.seed, copies = rows.length / seed;
  if (rows.count > 1 && rows.pitch % kBlockLanes != 0) return SpreadUnaligned(to, seeds, rows);
  if (seed < kRepeatLanes && GoesDown(rows.length / 2, rows.count, rows.pitch)) {
    return SpreadBlocks(to, seeds, rows);
  }
  if (seed == kBlockLanes) {
    const int32_t whole = rows.length / kRepeatLanes, rest = rows.length % kRepeatLanes;
    for (int32_t row = 0; row < rows.count; ++row) {
      const Floats start = to[row * rows.pitch], block = seeds[row * kBlockLanes];
      DownRows<false>(start, kRepeatLanes, block, 0, 0, kRepeatLanes, whole);
      DownRows<false>(start[whole * kRepeatLanes], 0, block, 0, 0, rest, 1);
    }
    return;
  }
  if (copies > rows.count) {
    for (int32_t row = 0; row < rows.count; ++row) {
      CopyRows(to[row * rows.pitch], seed, seeds[row * seed], 0, seed, copies);
    }
  } else {
    for (int32_t copy = 0; copy < copies; ++copy) {
      CopyRows(to[copy * seed], rows.pitch, seeds, seed, seed, rows.count);
    }
  }
  if (const int32_t rest = rows.length % seed; rest != 0) {
    CopyRows(to[copies * seed], rows.pitch, seeds, seed, rest, rows.count);
  }
}

// Adds each row's back half to its front half, until only the seed is left.
__aicore__ inline void Halve(const Floats& lanes, int32_t seed, int32_t length, int32_t rows,
                             int32_t pitch) {
  for (int32_t seeds = (length + seed - 1) / seed; seeds > 1;) {
    seeds = (seeds + 1) >> 1;
    const int32_t front = seeds * seed, width = length - front;
    if (GoesDown(width, rows, pitch)) {
      DownRows<true>(lanes, pitch, lanes[front], pitch, 1, width, rows);
    } else {
      for (int32_t row = 0; row < rows; ++row) {
        const Floats sums = lanes[row * pitch];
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

#endif  // NPU_OPS_PIPELINE_ROWS_H_
