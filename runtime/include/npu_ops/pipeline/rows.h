// Broadcasts and sums within the rows of a tile, by the strides of the repeat forms.
#ifndef NPU_OPS_PIPELINE_ROWS_H_
#define NPU_OPS_PIPELINE_ROWS_H_

#include "npu_ops/pipeline/work.h"

namespace npu_ops::pipeline {

constexpr int32_t kMostRepeats = 255;
constexpr int32_t kWidestPitch = 255 * kBlockLanes;

// A tile as `count` rows, `pitch` lanes apart, in each of which `seed` lanes recur up to `length`.
struct Rows {
  int32_t seed, length, count, pitch;

  __aicore__ inline Rows(const Tiling& tiling, const Period& period) : seed(period.seed) {
    const TileAxis& axis = tiling.axes[period.axis];
    length = axis.extent * axis.pitch;
    pitch = period.axis + 1 < tiling.tile_rank ? tiling.axes[period.axis + 1].pitch : tiling.lanes;
    count = tiling.lanes / pitch;
  }
};

// Cuts `rows` rows of `width` lanes into few instructions. Their repeats go down the rows, or else
// along one.
class Sweep {
 public:
  __aicore__ inline Sweep(int32_t width, int32_t rows, int32_t pitch)
      : width_(width),
        rows_(rows),
        down_(pitch <= kWidestPitch && rows > 1 &&
              RoundUp(width, kRepeatLanes) <=
                  (width % kRepeatLanes ? 2 : 1) * rows * kRepeatLanes) {}

  __aicore__ inline bool Next() {
    if (down_) {
      if ((row += repeats) == rows_) {
        row = 0;
        column += kRepeatLanes;
      }
      repeats = Smaller(kMostRepeats, rows_ - row);
    } else {
      if ((column += repeats * kRepeatLanes) >= width_) {
        column = 0;
        ++row;
      }
      const int32_t whole = (width_ - column) / kRepeatLanes;
      repeats = whole == 0 ? 1 : Smaller(kMostRepeats, whole);
    }
    lanes = static_cast<uint64_t>(Smaller(kRepeatLanes, width_ - column));
    return row < rows_ && column < width_;
  }

  // In blocks, for an operand with that pitch and block stride.
  __aicore__ inline uint8_t RepeatStride(int32_t pitch, int32_t block_stride = 1) const {
    return static_cast<uint8_t>(down_ ? pitch / kBlockLanes : 8 * block_stride);
  }

  int32_t row = 0, column = 0, repeats = 0;
  uint64_t lanes = 0;

 private:
  int32_t width_, rows_;
  bool down_;
};

// With a block stride of 0, each row of `from` is one block that fills the width.
__aicore__ inline void CopyRows(const Floats& to, int32_t to_pitch, const Floats& from,
                                int32_t from_pitch, uint16_t block_stride, int32_t width,
                                int32_t rows) {
  for (Sweep sweep(width, rows, to_pitch); sweep.Next();) {
    const AscendC::UnaryRepeatParams strides(1, block_stride, sweep.RepeatStride(to_pitch),
                                             sweep.RepeatStride(from_pitch, block_stride));
    // Adding an integer 0 keeps every bit.
    AscendC::Adds(As<int32_t>(to)[sweep.row * to_pitch + sweep.column],
                  As<int32_t>(from)[sweep.row * from_pitch + sweep.column * block_stride],
                  int32_t{0}, sweep.lanes, static_cast<uint8_t>(sweep.repeats), strides);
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
  if (seed == kBlockLanes) return CopyRows(to, rows.pitch, seeds, seed, 0, rows.length, rows.count);
  if (copies > rows.count) {
    for (int32_t row = 0; row < rows.count; ++row) {
      CopyRows(to[row * rows.pitch], seed, seeds[row * seed], 0, 1, seed, copies);
    }
  } else {
    for (int32_t copy = 0; copy < copies; ++copy) {
      CopyRows(to[copy * seed], rows.pitch, seeds, seed, 1, seed, rows.count);
    }
  }
  if (const int32_t rest = rows.length % seed; rest != 0) {
    CopyRows(to[copies * seed], rows.pitch, seeds, seed, 1, rest, rows.count);
  }
}

// Adds each row's back half to its front half, until only the seed is left.
__aicore__ inline void Halve(const Floats& lanes, int32_t seed, int32_t length, int32_t rows,
                             int32_t pitch) {
  while (length > seed) {
    const int32_t front = RoundUp((length + 1) / 2, seed);
    for (Sweep sweep(length - front, rows, pitch); sweep.Next();) {
      const Floats sums = lanes[sweep.row * pitch + sweep.column];
      const uint8_t stride = sweep.RepeatStride(pitch);
      AscendC::Add(sums, sums, sums[front], sweep.lanes, static_cast<uint8_t>(sweep.repeats),
                   AscendC::BinaryRepeatParams(1, 1, 1, stride, stride, stride));
    }
    length = front;
  }
}

}  // namespace npu_ops::pipeline

#endif  // NPU_OPS_PIPELINE_ROWS_H_
