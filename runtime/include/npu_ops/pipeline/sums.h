// Sums of a gradient over broadcast axes: lane by lane across a run of tiles, then pairwise
// within the tile. The order depends only on the tiling.
#ifndef NPU_OPS_PIPELINE_SUMS_H_
#define NPU_OPS_PIPELINE_SUMS_H_

#include "npu_ops/pipeline/copy.h"
#include "npu_ops/pipeline/tables.h"

namespace npu_ops::pipeline {

// Takes in a chunk that the compute stage wrote: to `values` if it opens a run, else to `addend`.
__aicore__ inline void Accumulate(const Work& work, const Stream& output, const Place& place,
                                  bool opens, int32_t first, int32_t count) {
  const Tiling& tiling = work.tiling;
  const Floats sum = work.Lanes(output.values)[first];
  const Floats terms = opens ? sum : work.Chunk(output.addend);
  for (int32_t k = 0; k < tiling.tile_rank; ++k) {
    if (SumsAlong(tiling, output, k) && place.extents[k] < WholeExtent(tiling, k)) {
      AscendC::Select(terms, ShortTileMask(work, k, first), terms, 0.0f,
                      AscendC::SELMODE::VSEL_TENSOR_SCALAR_MODE, count);
    }
  }
  if (output.carry == kNone) {
    if (!opens) AscendC::Add(sum, sum, terms, count);
    return;
  }
  const Floats carry = work.Lanes(output.carry)[first], error = work.Scratch(0);
  if (opens) return AscendC::Duplicate(carry, 0.0f, count);
  Move(error, sum, count);
  AscendC::Add(sum, sum, terms, count);
  AscendC::Sub(error, error, sum, count);
  AscendC::Add(error, error, terms, count);
  AscendC::Add(carry, carry, error, count);
}

// The carry of an infinite sum is meaningless, and shows as a NaN when added.
__aicore__ inline void AddCarry(const Work& work, const Stream& output) {
  const Tiling& tiling = work.tiling;
  for (int32_t first = 0; first < tiling.lanes; first += tiling.chunk) {
    const int32_t count = Smaller(tiling.chunk, RoundUp(tiling.lanes - first, kRepeatLanes));
    const Floats sum = work.Lanes(output.values)[first], total = work.Lanes(output.carry)[first];
    AscendC::Add(total, total, sum, count);
    AscendC::Compare(work.Mask(0), total, total, AscendC::CMPMODE::EQ, count);
    AscendC::Select(sum, work.Mask(0), total, sum, AscendC::SELMODE::VSEL_TENSOR_TENSOR_MODE,
                    count);
  }
}

// Adds `count` floats from `offset` on to the first ones. Only Gather can start off a block.
__aicore__ inline void AddToFront(const Work& work, const Floats& rows, int32_t offset,
                                  int32_t count) {
  if (offset % 8 == 0) return AscendC::Add(rows, rows, rows[offset], count);
  for (int32_t done = 0; done < count; done += work.tiling.chunk) {
    const int32_t piece = Smaller(work.tiling.chunk, count - done);
    AscendC::Gather(work.Scratch(0), rows, work.Ramp(), 4 * (offset + done), piece);
    AscendC::Add(rows[done], rows[done], work.Scratch(0), piece);
  }
}

// Returns the `kept` sums at the end of a run.
__aicore__ inline Floats Fold(const Work& work, const Stream& output) {
  if (output.carry != kNone) AddCarry(work, output);
  Floats rows = work.Lanes(output.values);
  if (output.fold_table != kNone) {
    Rearrange(work, work.Spare(), rows, output.fold_table, 0, work.tiling.lanes);
    rows = work.Spare();
  }
  int32_t aligned_rows = 1;
  while (aligned_rows * output.kept % 8 != 0) aligned_rows *= 2;
  for (int32_t left = output.terms; left > 1;) {
    int32_t front = (left + 1) / 2;
    if (left > aligned_rows) front = RoundUp(front, aligned_rows);
    AddToFront(work, rows, front * output.kept, (left - front) * output.kept);
    left = front;
  }
  return rows;
}

}  // namespace npu_ops::pipeline

#endif  // NPU_OPS_PIPELINE_SUMS_H_
