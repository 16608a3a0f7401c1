// The part of UB that only vector instructions touch.
#ifndef NPU_OPS_PIPELINE_WORK_H_
#define NPU_OPS_PIPELINE_WORK_H_

#include "npu_ops/pipeline/parameters.h"

namespace npu_ops::pipeline {

using Bytes = AscendC::LocalTensor<uint8_t>;
using Floats = AscendC::LocalTensor<float>;
using Offsets = AscendC::LocalTensor<uint32_t>;

template <typename T, typename U>
__aicore__ inline AscendC::LocalTensor<T> As(const AscendC::LocalTensor<U>& tensor) {
  return tensor.template ReinterpretCast<T>();
}

template <typename T>
__aicore__ inline AscendC::LocalTensor<T> First(AscendC::LocalTensor<T> tensor, int32_t count) {
  tensor.SetSize(count);
  return tensor;
}

__aicore__ inline bool Has(uint32_t bits, int32_t index) { return (bits >> index & 1) != 0; }

// The numbers of the bits that are set, as a range.
struct Members {
  uint32_t bits;

  __aicore__ inline Members begin() const { return *this; }
  __aicore__ inline Members end() const { return {0}; }
  __aicore__ inline bool operator!=(const Members&) const { return bits != 0; }
  __aicore__ inline void operator++() { bits &= bits - 1; }
  __aicore__ inline int32_t operator*() const {
    return static_cast<int32_t>(AscendC::ScalarGetSFFValue<1>(bits));
  }
};

__aicore__ inline Bytes Slot(const Bytes& buffer, const Placement& operand) {
  return buffer[operand.slot * kBlockBytes];
}

__aicore__ inline AscendC::GlobalTensor<uint8_t> GlobalBytes(uint64_t address, bool bypasses_l2) {
  AscendC::GlobalTensor<uint8_t> tensor;
  tensor.SetGlobalBuffer(reinterpret_cast<__gm__ uint8_t*>(address));
  if (bypasses_l2) tensor.SetL2CacheHint(AscendC::CacheMode::CACHE_MODE_DISABLE);
  return tensor;
}

__aicore__ inline AscendC::GlobalTensor<uint8_t> GlobalBytes(const Placement& operand,
                                                             int64_t offset) {
  return GlobalBytes(operand.address + offset, operand.bypasses_l2 != 0);
}

// Repeated, this byte is an ordinary number in every floating-point dtype.
constexpr uint8_t kPaddingByte = 0x3f;
constexpr uint32_t kPaddingWord = 0x01010101u * kPaddingByte;

// Copies bit for bit, which arithmetic and a float to float Cast would not.
__aicore__ inline void Move(const Floats& to, const Floats& from, int32_t count) {
  AscendC::Or(As<uint16_t>(to), As<uint16_t>(from), As<uint16_t>(from), 2 * count);
}

// Replaces the lanes of `kept` whose bit is clear.
__aicore__ inline void KeepOr(const Floats& kept, const Bytes& mask, const Floats& otherwise,
                              int32_t count) {
  AscendC::Select(kept, mask, kept, otherwise, AscendC::SELMODE::VSEL_TENSOR_TENSOR_MODE, count);
}

// Two sources clash in UB's banks unless they lie an odd multiple of this apart.
constexpr int32_t kStaggerBytes = 256;

__aicore__ inline int32_t TemporaryPitch(int32_t tile) {
  return RoundUp(4 * tile + kStaggerBytes, 2 * kStaggerBytes);
}

// The pipeline borrows the compute stage's temporaries and masks between its runs.
struct Work {
  const StepView& step;
  Bytes buffer;

  __aicore__ inline int32_t TileLanes() const { return step.buffers->tile; }

  template <typename T = float>
  __aicore__ inline AscendC::LocalTensor<T> From(Offset offset) const {
    return As<T>(buffer[offset * kBlockBytes]);
  }
  __aicore__ inline Floats TileAt(Offset offset) const { return First(From(offset), TileLanes()); }
  __aicore__ inline Floats Scratch(int32_t index) const {
    const int32_t bytes = index * TemporaryPitch(TileLanes()) +
                          (Has(step.buffers->staggered, index) ? kStaggerBytes : 0);
    return TileAt(step.buffers->temporaries + bytes / kBlockBytes);
  }
  __aicore__ inline Bytes MaskAt(Offset first, int32_t index) const {
    const int32_t bytes = MaskBytes(TileLanes());
    return First(From<uint8_t>(first + index * bytes / kBlockBytes), bytes);
  }
  __aicore__ inline Bytes Mask(int32_t index) const { return MaskAt(step.buffers->masks, index); }
  __aicore__ inline Offsets Ramp() const { return As<uint32_t>(TileAt(step.buffers->ramp)); }
  __aicore__ inline Floats Spare() const { return From(step.tiling->spare); }
};

__aicore__ inline void BuildRamp(const Offsets& offsets, int32_t count) {
  const AscendC::LocalTensor<int32_t> ramp = As<int32_t>(offsets);
  for (int32_t lane = 0; lane < kBlockLanes; ++lane) {
    uint64_t only[2] = {uint64_t{1} << lane, 0};
    AscendC::Duplicate(ramp, 4 * lane, only, 1, 1, 8);
  }
  for (int32_t done = kBlockLanes; done < count; done *= 2) {
    AscendC::Adds(ramp[done], ramp, 4 * done, Smaller(done, count - done));
  }
}

}  // namespace npu_ops::pipeline

#endif  // NPU_OPS_PIPELINE_WORK_H_
