// The part of UB that only vector instructions touch.
#ifndef NPU_OPS_PIPELINE_WORK_H_
#define NPU_OPS_PIPELINE_WORK_H_

#include "npu_ops/pipeline/tiling.h"

namespace npu_ops::pipeline {

using Bytes = AscendC::LocalTensor<uint8_t>;
using Floats = AscendC::LocalTensor<float>;
using Offsets = AscendC::LocalTensor<uint32_t>;

template <typename T, typename U>
__aicore__ inline AscendC::LocalTensor<T> As(const AscendC::LocalTensor<U>& tensor) {
  return tensor.template ReinterpretCast<T>();
}

template <typename T>
__aicore__ inline AscendC::LocalTensor<T> Slice(const Bytes& buffer, int32_t offset,
                                                int32_t count) {
  AscendC::LocalTensor<T> slice = As<T>(buffer[offset]);
  slice.SetSize(count);
  return slice;
}

// Copies bit for bit, which arithmetic and a float to float Cast would not.
__aicore__ inline void Move(const Floats& to, const Floats& from, int32_t count) {
  AscendC::Or(As<uint16_t>(to), As<uint16_t>(from), As<uint16_t>(from), 2 * count);
}

// Replaces the lanes of `kept` whose bit is clear.
__aicore__ inline void KeepOr(const Floats& kept, const Bytes& mask, const Floats& otherwise,
                              int32_t count) {
  AscendC::Select(kept, mask, kept, otherwise, AscendC::SELMODE::VSEL_TENSOR_TENSOR_MODE, count);
}

// The pipeline borrows the compute stage's scratch and masks between its runs.
struct Work {
  const Tiling& tiling;
  Bytes buffer;

  template <typename T = float>
  __aicore__ inline AscendC::LocalTensor<T> At(int32_t offset, int32_t count) const {
    return Slice<T>(buffer, offset, count);
  }
  __aicore__ inline Floats Chunk(int32_t offset) const { return At(offset, tiling.chunk); }
  __aicore__ inline Floats Lanes(int32_t offset) const {
    return At(offset, RoundUp(tiling.lanes, kRepeatLanes));
  }
  __aicore__ inline Floats Scratch(int32_t index) const {
    return Chunk(tiling.scratch + index * tiling.chunk * 4);
  }
  __aicore__ inline Bytes Mask(int32_t index) const {
    return At<uint8_t>(tiling.masks + index * MaskBytes(tiling.chunk), MaskBytes(tiling.chunk));
  }
  __aicore__ inline Offsets Ramp() const { return As<uint32_t>(Chunk(tiling.ramp)); }
  __aicore__ inline Floats Spare() const { return At(tiling.spare, tiling.spare_lanes); }
};

}  // namespace npu_ops::pipeline

#endif  // NPU_OPS_PIPELINE_WORK_H_
