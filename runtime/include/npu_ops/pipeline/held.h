// Moves a held operand between its slot and its lanes.
#ifndef NPU_OPS_PIPELINE_HELD_H_
#define NPU_OPS_PIPELINE_HELD_H_

#include "npu_ops/pipeline/convert.h"
#include "npu_ops/pipeline/tables.h"

namespace npu_ops::pipeline {

__aicore__ inline void Hold(const Work& work, int32_t index, const Bytes& buffer) {
  const Tiling& tiling = *work.step.tiling;
  const Placement& input = work.step.operands[index];
  const Passage& passage = work.step.passages[index];
  const Bytes slot = Slot(buffer, input);
  const Floats lanes = work.From(input.values);
  const bool spreads = passage.period.seed != 0, gathers = passage.table != kNone;
  const int32_t staged = RoundUp(passage.staging.elements, kRepeatLanes);
  const int32_t seed_lanes = GatheredLanes(tiling, passage);

  Floats source = As<float>(slot), seeds = work.Spare();
  if (input.dtype != NPU_OPS_FLOAT32 || !(spreads || gathers)) {
    source = spreads || gathers ? work.Spare() : lanes;
    if (spreads) seeds = seeds[GatherSourceLanes(staged, seed_lanes)];
    for (int32_t first = 0; first < staged; first += work.TileLanes()) {
      Widen(work, source[first], slot[first * input.element_bytes], input.dtype,
            Smaller(work.TileLanes(), staged - first));
    }
  }
  if (gathers) {
    Rearrange(spreads ? seeds : lanes, source, staged, work.From<uint32_t>(passage.table),
              seed_lanes);
  }
  if (!spreads) return;
  const Lines lines(tiling, passage.period);
  const bool one_value_a_line = !gathers && tiling.axes[passage.period.axis].pitch == 1;
  if (one_value_a_line) ToBlocks(seeds, source, lines.count);
  Spread(lanes, gathers || one_value_a_line ? seeds : source, lines);
}

// `results` are an output's lanes, or its sums.
__aicore__ inline void Release(const Work& work, int32_t index, const Floats& results,
                               const Bytes& buffer) {
  const Placement& output = work.step.operands[index];
  const Passage& passage = work.step.passages[index];
  const Bytes slot = Slot(buffer, output);
  const int32_t staged = RoundUp(passage.staging.elements, kRepeatLanes);
  const int32_t kept = work.step.sums[index - work.step.inputs].kept;
  const bool gathers = passage.table != kNone;
  if (gathers && output.dtype == NPU_OPS_FLOAT32) {
    return Rearrange(As<float>(slot), results, kept, work.From<uint32_t>(passage.table), staged);
  }
  for (int32_t first = 0; first < staged; first += work.TileLanes()) {
    const int32_t count = Smaller(work.TileLanes(), staged - first);
    const Floats wide = gathers ? work.Scratch(NarrowingScratch(output.dtype)) : results[first];
    if (gathers) Rearrange(wide, results, kept, work.From<uint32_t>(passage.table)[first], count);
    Narrow(work, slot[first * output.element_bytes], wide, output.dtype, count);
  }
}

}  // namespace npu_ops::pipeline

#endif  // NPU_OPS_PIPELINE_HELD_H_
