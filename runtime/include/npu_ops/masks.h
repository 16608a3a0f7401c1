// Logic on the masks that Compare writes, and the test with which a kernel branches on its data.
// Every `count` is the tile's, in lanes.
#ifndef NPU_OPS_MASKS_H_
#define NPU_OPS_MASKS_H_

#if defined(NPU_OPS_HOST_ISA)
#include "npu_ops/host/instructions.h"
#else
#include "kernel_operator.h"
#endif

namespace npu_ops {

// All compares a mask's 32-bit words, in whole repeats, and puts the outcome behind them.
constexpr int32_t kLanesInMaskRepeat = 2048;

// What every mask of so many lanes takes in UB.
__aicore__ constexpr inline int32_t MaskBytes(int32_t lanes) {
  const int32_t repeats = (lanes + kLanesInMaskRepeat - 1) / kLanesInMaskRepeat;
  return 256 * repeats + (repeats + 3) / 4 * 32;
}

#if defined(NPU_OPS_HOST_ISA)

__aicore__ inline void MaskAnd(const AscendC::LocalTensor<uint8_t>& dst,
                               const AscendC::LocalTensor<uint8_t>& a,
                               const AscendC::LocalTensor<uint8_t>& b, int32_t) {
  NPU_OPS_UNROLL
  for (int i = 0; i < simd::kTensorRegisters; ++i) {
    lanes::Write(dst.registers[i], lanes::Read(a.registers[i]) & lanes::Read(b.registers[i]));
  }
}

__aicore__ inline void MaskOr(const AscendC::LocalTensor<uint8_t>& dst,
                              const AscendC::LocalTensor<uint8_t>& a,
                              const AscendC::LocalTensor<uint8_t>& b, int32_t) {
  NPU_OPS_UNROLL
  for (int i = 0; i < simd::kTensorRegisters; ++i) {
    lanes::Write(dst.registers[i], lanes::Read(a.registers[i]) | lanes::Read(b.registers[i]));
  }
}

__aicore__ inline void MaskNot(const AscendC::LocalTensor<uint8_t>& dst,
                               const AscendC::LocalTensor<uint8_t>& a, int32_t) {
  NPU_OPS_UNROLL
  for (int i = 0; i < simd::kTensorRegisters; ++i) {
    lanes::Write(dst.registers[i], ~lanes::Read(a.registers[i]));
  }
}

#else

__aicore__ inline void MaskAnd(const AscendC::LocalTensor<uint8_t>& dst,
                               const AscendC::LocalTensor<uint8_t>& a,
                               const AscendC::LocalTensor<uint8_t>& b, int32_t count) {
  AscendC::And(dst.ReinterpretCast<uint16_t>(), a.ReinterpretCast<uint16_t>(),
               b.ReinterpretCast<uint16_t>(), count / 16);
}

__aicore__ inline void MaskOr(const AscendC::LocalTensor<uint8_t>& dst,
                              const AscendC::LocalTensor<uint8_t>& a,
                              const AscendC::LocalTensor<uint8_t>& b, int32_t count) {
  AscendC::Or(dst.ReinterpretCast<uint16_t>(), a.ReinterpretCast<uint16_t>(),
              b.ReinterpretCast<uint16_t>(), count / 16);
}

__aicore__ inline void MaskNot(const AscendC::LocalTensor<uint8_t>& dst,
                               const AscendC::LocalTensor<uint8_t>& a, int32_t count) {
  AscendC::Not(dst.ReinterpretCast<uint16_t>(), a.ReinterpretCast<uint16_t>(), count / 16);
}

#endif

// Whether every lane of the mask is set. Lanes past the data take part, and backends differ in how
// many lanes they take at once, so both branches must give the same bits where the answer is true.
#if defined(NPU_OPS_HOST_ISA)

__aicore__ inline bool All(const AscendC::LocalTensor<uint8_t>& mask, int32_t count) {
  lanes::Marks all = lanes::Read(mask.registers[0]);
  NPU_OPS_UNROLL
  for (int i = 1; i < simd::kTensorRegisters; ++i) all &= lanes::Read(mask.registers[i]);
  return __builtin_expect(lanes::AllMarked(all, count / simd::kTensorRegisters), 1);
}

#elif !defined(NPU_OPS_PIPELINE_ORDERED_H_)

// One record, which the runtime turns into the instructions of the chip that it checks for.
__aicore__ inline bool All(const AscendC::LocalTensor<uint8_t>& mask, int32_t count,
                           checked::Site site = {}) {
  return Issue(site, NPU_OPS_OP_ALL, {mask}, count) != 0;
}

#else

// The scalar unit reads slowly, so one Compare first shrinks the mask 32-fold. No queue uses the
// events between these two pipes.
__aicore__ inline bool All(const AscendC::LocalTensor<uint8_t>& mask, int32_t count) {
  using namespace AscendC;
  const int32_t repeats = (count + kLanesInMaskRepeat - 1) / kLanesInMaskRepeat;
  const LocalTensor<uint8_t> summary = mask[256 * repeats];
  CompareScalar(summary, mask.ReinterpretCast<int32_t>(), int32_t{-1}, CMPMODE::EQ, 64 * repeats);
  SetFlag<HardEvent::V_S>(0);
  WaitFlag<HardEvent::V_S>(0);
  uint64_t unset = 0;
  for (int32_t i = 0; i < repeats; ++i) {
    const int32_t past_the_end = 64 * (i + 1) - count / 32;
    const uint64_t bits = summary.ReinterpretCast<uint64_t>().GetValue(i);
    unset |= ~bits << (past_the_end > 0 ? past_the_end : 0);
  }
  SetFlag<HardEvent::S_V>(0);
  WaitFlag<HardEvent::S_V>(0);
  return unset == 0;
}

#endif

}  // namespace npu_ops

#endif  // NPU_OPS_MASKS_H_
