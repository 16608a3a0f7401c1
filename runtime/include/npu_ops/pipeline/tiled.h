// One core's share of a launch of any layout.
#ifndef NPU_OPS_PIPELINE_TILED_H_
#define NPU_OPS_PIPELINE_TILED_H_

#include "npu_ops/pipeline/copy.h"
#include "npu_ops/pipeline/core.h"
#include "npu_ops/pipeline/held.h"
#include "npu_ops/pipeline/sums.h"

namespace npu_ops::pipeline {

template <typename Kernel>
class TiledCore {
 public:
  __aicore__ inline TiledCore(const StepView& step, AscendC::TPipe& pipe)
      : step_(step), queues_(pipe, *step.buffers), work_{step, queues_.work.Get<uint8_t>()} {}

  __aicore__ inline void Run() {
    if (step_.tiling->fills_padding != 0) FillPadding();
    Walk walk(step_, AscendC::GetBlockIdx(), AscendC::GetBlockNum());
    CopyIn(walk.Here());
    TableBuilder(work_).BuildAll();
    ChunkRunner<Kernel> runner(work_);
    for (bool more = true; more;) {
      const Place place = walk.Here();
      more = walk.Advance();
      if (more) CopyIn(walk.Here());
      const uint32_t closes = walk.Here().opens;
      Compute(runner, place, closes);
      CopyOut(place, closes);
    }
  }

 private:
  __aicore__ inline void FillPadding() {
    constexpr uint32_t kWord = 0x01010101u * kPaddingByte;
    Bytes buffers[2] = {queues_.in.AllocTensor<uint8_t>(), queues_.in.AllocTensor<uint8_t>()};
    for (Bytes& buffer : buffers) {
      AscendC::Duplicate(As<uint32_t>(buffer), kWord, step_.buffers->in_bytes / 4);
      queues_.in.FreeTensor(buffer);
    }
    for (int32_t i = 0; i < step_.inputs; ++i) {
      if (step_.operands[i].route != kHeld) continue;
      AscendC::Duplicate(work_.From<uint32_t>(step_.operands[i].values), kWord,
                         RoundUp(step_.tiling->lanes, kRepeatLanes));
    }
  }

  __aicore__ inline void CopyIn(const Place& place) {
    const Bytes in = queues_.in.AllocTensor<uint8_t>();
    for (int32_t i = 0; i < step_.inputs; ++i) {
      if (IsInMemory(step_.operands[i]) && Has(place.opens, i)) CopyTile<true>(step_, i, place, in);
    }
    queues_.in.EnQue(in);
  }

  __aicore__ inline void CopyOut(const Place& place, uint32_t closes) {
    Bytes out = queues_.out.DeQue<uint8_t>();
    for (int32_t i = step_.inputs; i < step_.inputs + step_.outputs; ++i) {
      if (IsInMemory(step_.operands[i]) && Has(closes, i)) CopyTile<false>(step_, i, place, out);
    }
    queues_.out.FreeTensor(out);
  }

  __aicore__ inline void Compute(ChunkRunner<Kernel>& runner, const Place& place, uint32_t closes) {
    Bytes in = queues_.in.DeQue<uint8_t>();
    const Bytes out = queues_.out.AllocTensor<uint8_t>();
    for (int32_t i = 0; i < step_.inputs; ++i) {
      if (step_.operands[i].route == kHeld && Has(place.opens, i)) Hold(work_, i, in);
    }
    uint32_t adding = 0;
    for (int32_t i = 0; i < step_.outputs; ++i) {
      if (Has(place.opens, step_.inputs + i)) run_tiles_[i] = 0;
      if (step_.sums[i].axes != 0 && run_tiles_[i] % kBatchTiles != 0) adding |= 1u << i;
    }
    const int32_t lanes = UsedLanes(*step_.tiling, place);
    for (int32_t first = 0; first < lanes; first += work_.ChunkLanes()) {
      const int32_t count = Smaller(work_.ChunkLanes(), lanes - first);
      runner.Run(in, out, first, count, adding);
      for (int32_t i = 0; i < step_.outputs; ++i) {
        if (step_.sums[i].axes != 0) Summer(work_, i).Take(place, !Has(adding, i), first, count);
      }
    }
    queues_.in.FreeTensor(in);
    for (int32_t i = 0; i < step_.outputs; ++i) {
      if (step_.Output(i).route != kHeld) continue;
      if (step_.sums[i].axes != 0 && !Has(adding, i)) Summer(work_, i).ClearFrom(lanes);
      EndTile(i, Has(closes, step_.inputs + i), out);
    }
    queues_.out.EnQue(out);
  }

  __aicore__ inline void EndTile(int32_t output, bool closes_run, const Bytes& out) {
    const uint64_t tiles = ++run_tiles_[output];
    if (!closes_run && tiles % kBatchTiles != 0) return;
    const Summer summer(work_, output);
    Floats results = summer.Fold();
    if (!closes_run || tiles > kBatchTiles) {
      summer.AddToTotal(results, tiles == kBatchTiles);
      if (!closes_run) return;
      results = summer.Total();
    }
    Release(work_, step_.inputs + output, results, out);
  }

  const StepView& step_;
  Queues queues_;
  const Work work_;
  uint64_t run_tiles_[Kernel::kOutputs];
};

template <typename Kernel>
__aicore__ inline void RunTiled(const StepView& step) {
  AscendC::TPipe pipe;
  TiledCore<Kernel>(step, pipe).Run();
}

}  // namespace npu_ops::pipeline

#endif  // NPU_OPS_PIPELINE_TILED_H_
