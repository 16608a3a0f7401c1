// The program that every vector core runs, around any op's compute stage.
#ifndef NPU_OPS_PIPELINE_PIPELINE_H_
#define NPU_OPS_PIPELINE_PIPELINE_H_

#include "npu_ops/pipeline/elementwise.h"

namespace npu_ops::pipeline {

// Writes the pattern to UB once and copies it out again and again. The one axis counts bytes.
template <typename Kernel>
__aicore__ inline void RunFill(const Tiling& tiling, AscendC::TPipe& pipe) {
  AscendC::TBuf<AscendC::TPosition::VECOUT> buffer;
  pipe.InitBuffer(buffer, tiling.work_bytes);
  const Stream& output = tiling.outputs[0];
  Kernel::Fill(buffer.template Get<uint32_t>(), static_cast<NpuOpsDType>(output.dtype),
               tiling.work_bytes / 4);
  const AscendC::TEventID filled = pipe.FetchEventID(AscendC::HardEvent::V_MTE3);
  AscendC::SetFlag<AscendC::HardEvent::V_MTE3>(filled);
  AscendC::WaitFlag<AscendC::HardEvent::V_MTE3>(filled);

  const Cut& cut = tiling.cuts[0];
  const int64_t core = AscendC::GetBlockIdx(), cores = AscendC::GetBlockNum();
  const int64_t end = ShareStart(cut.count, core + 1, cores);
  for (int64_t piece = ShareStart(cut.count, core, cores); piece < end; ++piece) {
    const AscendC::DataCopyExtParams shape{1, static_cast<uint32_t>(Extent(cut, piece)), 0, 0, 0};
    AscendC::DataCopyPad(GlobalBytes(output.address + Start(cut, piece)),
                         buffer.template Get<uint8_t>(), shape);
  }
}

template <typename Kernel>
__aicore__ inline void Run(const Tiling& tiling) {
  AscendC::TPipe pipe;
  if constexpr (Kernel::kFills) {
    RunFill<Kernel>(tiling, pipe);
  } else {
    ElementwiseCore<Kernel> core(tiling, pipe);
    core.Run();
  }
}

}  // namespace npu_ops::pipeline

#endif  // NPU_OPS_PIPELINE_PIPELINE_H_
