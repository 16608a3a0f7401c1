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
    if (step_.buffers->fills_padding != 0) FillPadding();
    Walk walk(step_, AscendC::GetBlockIdx(), AscendC::GetBlockNum());
    for (int32_t i = 0; i < step_.inputs + step_.outputs; ++i) {
      if (!IsInMemory(step_.operands[i])) continue;
      movers_[i].Start(step_, i, walk);
      (i < step_.inputs ? read_ : written_) |= 1u << i;
      if (step_.operands[i].route == kHeld) held_ |= 1u << i;
      if (step_.SummedAxes(i) != 0) summed_ |= 1u << (i - step_.inputs);
    }
    CopyIn(walk.Here());
    TableBuilder(work_).BuildAll();
    TileRunner<Kernel> runner(work_);
    for (bool more = true; more;) {
      const Place place = walk.Here();
      more = walk.Advance();
      if (more) {
        Follow(read_, walk.Here());
        CopyIn(walk.Here());
      }
      const uint32_t closes = walk.Here().opens;
      Compute(runner, place, closes);
      CopyOut(place, closes);
      if (more) Follow(written_, walk.Here());
    }
  }

 private:
  __aicore__ inline void FillPadding() {
    queues_.FillPadding(step_.buffers->in_bytes);
    for (int32_t i = 0; i < step_.inputs; ++i) {
      if (step_.operands[i].route != kHeld) continue;
      AscendC::Duplicate(work_.From<uint32_t>(step_.operands[i].values), kPaddingWord,
                         RoundUp(step_.tiling->lanes, kRepeatLanes));
    }
  }

  __aicore__ inline void Follow(uint32_t operands, const Place& next) {
    for (const int32_t i : Members{operands}) movers_[i].Follow(next);
  }

  __aicore__ inline void CopyIn(const Place& place) {
    const Bytes in = queues_.in.AllocTensor<uint8_t>();
    for (const int32_t i : Members{read_ & place.opens}) {
      movers_[i].template Copy<true>(step_, i, place, in);
    }
    queues_.in.EnQue(in);
  }

  __aicore__ inline void CopyOut(const Place& place, uint32_t closes) {
    Bytes out = queues_.out.DeQue<uint8_t>();
    for (const int32_t i : Members{written_ & closes}) {
      movers_[i].template Copy<false>(step_, i, place, out);
    }
    queues_.out.FreeTensor(out);
  }

  __aicore__ inline void Compute(TileRunner<Kernel>& runner, const Place& place, uint32_t closes) {
    Bytes in = queues_.in.DeQue<uint8_t>();
    const Bytes out = queues_.out.AllocTensor<uint8_t>();
    for (const int32_t i : Members{read_ & held_ & place.opens}) Hold(work_, i, in);
    const uint32_t held_outputs = held_ >> step_.inputs;
    uint32_t adding = 0;
    for (const int32_t i : Members{held_outputs}) {
      if (Has(place.opens, step_.inputs + i)) run_slabs_[i] = 0;
      if (run_slabs_[i] % kBatchSlabs != 0) adding |= summed_ & 1u << i;
    }
    for (int32_t first = 0; first < place.lanes; first += work_.TileLanes()) {
      const int32_t count = Smaller(work_.TileLanes(), place.lanes - first);
      runner.Run(in, out, first, count, adding);
      for (const int32_t i : Members{place.shorts != 0 ? summed_ : adding}) {
        Summer(work_, i).Take(place, !Has(adding, i), first, count);
      }
    }
    queues_.in.FreeTensor(in);
    for (const int32_t i : Members{held_outputs}) {
      if (place.shorts != 0 && Has(summed_ & ~adding, i)) Summer(work_, i).ClearFrom(place.lanes);
      EndSlab(i, Has(closes, step_.inputs + i), out);
    }
    queues_.out.EnQue(out);
  }

  __aicore__ inline void EndSlab(int32_t output, bool closes_run, const Bytes& out) {
    const uint64_t slabs = ++run_slabs_[output];
    if (!closes_run && slabs % kBatchSlabs != 0) return;
    const Summer summer(work_, output);
    Floats results = summer.Fold();
    if (!closes_run || slabs > kBatchSlabs) {
      summer.AddToTotal(results, slabs == kBatchSlabs);
      if (!closes_run) return;
      results = summer.Total();
    }
    Release(work_, step_.inputs + output, results, out);
  }

  const StepView& step_;
  Queues queues_;
  const Work work_;
  Mover movers_[Kernel::kInputs + Kernel::kOutputs];
  uint32_t read_ = 0, written_ = 0, held_ = 0;  // a bit for each operand
  uint32_t summed_ = 0;                         // and for each output
  uint64_t run_slabs_[Kernel::kOutputs];
};

template <typename Kernel>
__aicore__ inline void RunTiled(const StepView& step) {
  AscendC::TPipe pipe;
  TiledCore<Kernel>(step, pipe).Run();
}

}  // namespace npu_ops::pipeline

#endif  // NPU_OPS_PIPELINE_TILED_H_
