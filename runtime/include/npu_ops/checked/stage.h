// The entry of an op's table through which the checked backend runs its compute stage.
#ifndef NPU_OPS_CHECKED_STAGE_H_
#define NPU_OPS_CHECKED_STAGE_H_

#include <algorithm>

#include "npu_ops/checked/stage_abi.h"
#include "npu_ops/kernel.h"

namespace npu_ops::checked {

template <typename T>
void Unpack(AscendC::LocalTensor<T>* tensors, const NpuOpsLocal* locals, int count) {
  for (int i = 0; i < count; ++i) tensors[i] = AscendC::LocalTensor<T>(locals[i]);
}

template <typename Kernel>
void RunStage(const NpuOpsStage* stage) {
  port = stage->port;
  const auto result_type = static_cast<NpuOpsDType>(stage->result_type);
  if constexpr (Kernel::kFills) {
    Kernel::Fill(AscendC::LocalTensor<uint32_t>(stage->outputs[0]), result_type, stage->count);
  } else {
    Tile<float> tile;
    Unpack(tile.input, stage->inputs, Kernel::kInputs);
    Unpack(tile.output, stage->outputs, Kernel::kOutputs);
    Unpack(tile.scratch, stage->scratch, std::min<int>(stage->scratch_count, NPU_OPS_MAX_SCRATCH));
    Unpack(tile.mask, stage->masks, std::min<int>(stage->mask_count, NPU_OPS_MAX_MASKS));
    tile.scratch_taken = Kernel::kScratch;
    tile.masks_taken = Kernel::kMasks;
    tile.count = stage->count;
    tile.wanted = stage->wanted;
    tile.result_type = tile.format = result_type;
    for (int i = 0; i < Kernel::kAttributes; ++i) tile.attribute[i] = stage->attributes[i];
    Kernel::Compute(tile);
  }
}

}  // namespace npu_ops::checked

#endif  // NPU_OPS_CHECKED_STAGE_H_
