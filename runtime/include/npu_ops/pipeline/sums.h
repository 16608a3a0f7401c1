// Sums of a gradient over broadcast axes: lane by lane across a batch of slabs, then pairwise
// within the batch, then with compensation across batches. The order depends only on the tiling.
#ifndef NPU_OPS_PIPELINE_SUMS_H_
#define NPU_OPS_PIPELINE_SUMS_H_

#include "npu_ops/pipeline/tables.h"
#include "npu_ops/pipeline/walk.h"

namespace npu_ops::pipeline {

constexpr int32_t kBatchSlabs = 8;

// The sums of one output.
class Summer {
 public:
  __aicore__ inline Summer(const Work& work, int32_t output)
      : work_(work),
        tiling_(*work.step.tiling),
        sums_(work.step.sums[output]),
        period_(work.step.passages[work.step.inputs + output].period),
        batch_(work.From(work.step.Output(output).values)) {}

  // Takes in a tile that the compute stage wrote: to the batch if it opens one, else to `addend`.
  __aicore__ inline void Take(const Place& place, bool opens, int32_t first, int32_t count) const {
    const Floats terms = opens ? batch_[first] : work_.TileAt(sums_.addend);
    const uint32_t shorts = place.shorts & sums_.axes;
    for (int32_t k = 0; shorts != 0 && k < tiling_.slab_rank; ++k) {
      if (SumsAlong(tiling_, shorts, k)) {
        AscendC::Select(terms, ShortSlabMask(work_, k, first), terms, 0.0f,
                        AscendC::SELMODE::VSEL_TENSOR_SCALAR_MODE, count);
      }
    }
    if (!opens) AscendC::Add(batch_[first], batch_[first], terms, count);
  }

  // For a batch that a short slab has opened.
  __aicore__ inline void ClearFrom(int32_t lane) const {
    const int32_t rest = RoundUp(tiling_.lanes, kRepeatLanes) - lane;
    if (rest > 0) AscendC::Duplicate(batch_[lane], 0.0f, rest);
  }

  // Returns the batch's `kept` sums.
  __aicore__ inline Floats Fold() const {
    if (period_.seed != 0) {
      Lines lines(tiling_, period_);
      Floats from = batch_, to = work_.Spare();
      while (sums_.by_blocks != 0 && lines.length % kRepeatLanes == 0 &&
             lines.length == lines.pitch) {
        lines.pitch = lines.length /= kBlockLanes;
        SumBlocks(to, from, lines.count * lines.length, 1);
        const Floats emptied = from;
        from = to;
        to = emptied;
      }
      Halve(from, lines.seed, lines.length, lines.count, lines.pitch);
      if (sums_.by_blocks != 0) {
        SumBlocks(to, from, lines.count, lines.pitch / kBlockLanes);
        return to;
      }
    }
    if (sums_.fold_table == kNone) return batch_;
    const int32_t lanes = sums_.terms * sums_.kept;
    Rearrange(work_.Spare(), batch_, tiling_.lanes, work_.From<uint32_t>(sums_.fold_table), lanes);
    Halve(work_.Spare(), sums_.kept, lanes, 1, lanes);
    return work_.Spare();
  }

  __aicore__ inline void AddToTotal(const Floats& folded, bool opens) const {
    for (int32_t first = 0; first < sums_.kept; first += work_.TileLanes()) {
      const int32_t count = CountFrom(first);
      const Floats total = work_.From(sums_.total)[first], carry = work_.From(sums_.carry)[first];
      const Floats error = work_.TileAt(sums_.addend);
      if (opens) {
        Move(total, folded[first], count);
        AscendC::Duplicate(carry, 0.0f, count);
        continue;
      }
      Move(error, total, count);
      AscendC::Add(total, total, folded[first], count);
      AscendC::Sub(error, error, total, count);
      AscendC::Add(error, error, folded[first], count);
      AscendC::Add(carry, carry, error, count);
    }
  }

  // The carry of an infinite sum is meaningless, and shows as a NaN when added.
  __aicore__ inline Floats Total() const {
    for (int32_t first = 0; first < sums_.kept; first += work_.TileLanes()) {
      const int32_t count = CountFrom(first);
      const Floats total = work_.From(sums_.total)[first], carry = work_.From(sums_.carry)[first];
      AscendC::Add(carry, carry, total, count);
      AscendC::Compare(work_.Mask(0), carry, carry, AscendC::CMPMODE::EQ, count);
      AscendC::Select(total, work_.Mask(0), carry, total, AscendC::SELMODE::VSEL_TENSOR_TENSOR_MODE,
                      count);
    }
    return work_.From(sums_.total);
  }

 private:
  __aicore__ inline int32_t CountFrom(int32_t first) const {
    return Smaller(work_.TileLanes(), RoundUp(sums_.kept - first, kRepeatLanes));
  }

  const Work& work_;
  const Tiling& tiling_;
  const Sums& sums_;
  const Period& period_;
  const Floats batch_;
};

}  // namespace npu_ops::pipeline

#endif  // NPU_OPS_PIPELINE_SUMS_H_
