// The entry of an op's table through which the checked backend runs its compute stage.
#ifndef NPU_OPS_CHECKED_STAGE_H_
#define NPU_OPS_CHECKED_STAGE_H_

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
    Unpack(tile.pool.scratch, stage->scratch, stage->scratch_count);
    Unpack(tile.pool.mask, stage->masks, stage->mask_count);
    tile.pool.scratch_taken = tile.pool.masks_taken = 0;
    tile.count = stage->count;
    tile.wanted = stage->wanted;
    tile.result_type = result_type;
    for (int i = 0; i < Kernel::kAttributes; ++i) tile.attribute[i] = stage->attributes[i];
    Kernel::Compute(tile);
  }
}

}  // namespace npu_ops::checked

#endif  // NPU_OPS_CHECKED_STAGE_H_
