// One core's share of a launch whose tensors are all contiguous. Copies move bytes, so one
// instruction serves every dtype, and no tail is rounded. The cores take pieces in turn, so that
// each gets as many wide ones.
#ifndef NPU_OPS_PIPELINE_DENSE_H_
#define NPU_OPS_PIPELINE_DENSE_H_

#include "npu_ops/pipeline/core.h"

namespace npu_ops::pipeline {

__aicore__ inline AscendC::DataCopyExtParams OneLine(int32_t bytes) {
  return {1, static_cast<uint32_t>(bytes), 0, 0, 0};
}

__aicore__ inline void CopyPieceIn(const StepView& step, int64_t piece, Queues& queues) {
  const int64_t start = Start(*step.cuts, piece);
  const int32_t extent = Extent(*step.cuts, piece);
  const AscendC::DataCopyPadExtParams<uint8_t> unpadded{false, 0, 0, 0};
  const Bytes in = queues.in.AllocTensor<uint8_t>();
  for (int32_t i = 0; i < step.inputs; ++i) {
    const Placement& input = step.operands[i];
    if (!IsInMemory(input)) continue;
    AscendC::DataCopyPad(Slot(in, input), GlobalBytes(input, start * input.element_bytes),
                         OneLine(extent * input.element_bytes), unpadded);
  }
  queues.in.EnQue(in);
}

__aicore__ inline void CopyPieceOut(const StepView& step, int64_t piece, Queues& queues) {
  const int64_t start = Start(*step.cuts, piece);
  const int32_t extent = Extent(*step.cuts, piece);
  Bytes out = queues.out.DeQue<uint8_t>();
  for (int32_t i = 0; i < step.outputs; ++i) {
    const Placement& output = step.Output(i);
    if (!IsInMemory(output)) continue;
    AscendC::DataCopyPad(GlobalBytes(output, start * output.element_bytes), Slot(out, output),
                         OneLine(extent * output.element_bytes));
  }
  queues.out.FreeTensor(out);
}

template <typename Kernel>
__aicore__ inline void RunPieces(const StepView& step, int64_t core, int64_t cores,
                                 AscendC::TPipe& pipe) {
  Queues queues(pipe, *step.buffers);
  CopyPieceIn(step, core, queues);
  const Work work{step, queues.work.Get<uint8_t>()};
  TileRunner<Kernel> runner(work);
  for (int64_t piece = core; piece < step.cuts->count; piece += cores) {
    if (piece + cores < step.cuts->count) CopyPieceIn(step, piece + cores, queues);
    Bytes in = queues.in.DeQue<uint8_t>();
    const Bytes out = queues.out.AllocTensor<uint8_t>();
    const int32_t lanes = Extent(*step.cuts, piece);
    for (int32_t first = 0; first < lanes; first += work.TileLanes()) {
      runner.Run(in, out, first, Smaller(work.TileLanes(), lanes - first), 0);
    }
    queues.in.FreeTensor(in);
    queues.out.EnQue(out);
    CopyPieceOut(step, piece, queues);
  }
}

// Writes the pattern to UB once and copies it out again and again. The cut counts bytes.
template <typename Kernel>
__aicore__ inline void FillPieces(const StepView& step, int64_t core, int64_t cores,
                                  AscendC::TPipe& pipe) {
  AscendC::TBuf<AscendC::TPosition::VECOUT> buffer;
  pipe.InitBuffer(buffer, step.buffers->work_bytes);
  const Placement& output = step.Output(0);
  Kernel::Fill(buffer.Get<uint32_t>(), static_cast<NpuOpsDType>(output.dtype),
               step.buffers->work_bytes / 4);
  const AscendC::TEventID filled = pipe.FetchEventID(AscendC::HardEvent::V_MTE3);
  AscendC::SetFlag<AscendC::HardEvent::V_MTE3>(filled);
  AscendC::WaitFlag<AscendC::HardEvent::V_MTE3>(filled);
  for (int64_t piece = core; piece < step.cuts->count; piece += cores) {
    AscendC::DataCopyPad(GlobalBytes(output, Start(*step.cuts, piece)), buffer.Get<uint8_t>(),
                         OneLine(Extent(*step.cuts, piece)));
  }
}

template <typename Kernel>
__aicore__ inline void RunDense(const StepView& step) {
  AscendC::TPipe pipe;
  const int64_t core = AscendC::GetBlockIdx(), cores = AscendC::GetBlockNum();
  if constexpr (Kernel::kFills) {
    FillPieces<Kernel>(step, core, cores, pipe);
  } else {
    RunPieces<Kernel>(step, core, cores, pipe);
  }
}

}  // namespace npu_ops::pipeline

#endif  // NPU_OPS_PIPELINE_DENSE_H_
