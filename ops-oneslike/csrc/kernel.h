// Ones of any dtype, written as bit patterns: Duplicate has no 8-bit or 64-bit form.
#pragma once

#include "npu_ops/kernel.h"

namespace npu_ops::ones_like_op {

using namespace AscendC;

struct Forward : Filling {
  __aicore__ static inline void Fill(const LocalTensor<uint32_t>& words, NpuOpsDType dtype,
                                     int32_t count) {
    const uint64_t lanes = Lanes(dtype);
    if (lanes == kEveryWord) return Duplicate(words, Word(dtype), count);
    uint64_t mask[2] = {lanes, 0};
    Duplicate(words, uint32_t{0}, count);
    Duplicate(words, Word(dtype), mask, static_cast<uint8_t>(count / 64), 1, 8);
  }

 private:
  static constexpr uint64_t kEveryWord = ~uint64_t{0};

  // A wide one has a single word that is not zero. This has a bit for each such word of a repeat.
  __aicore__ static inline uint64_t Lanes(NpuOpsDType dtype) {
    switch (dtype) {
      case NPU_OPS_INT64:
      case NPU_OPS_UINT64:
      case NPU_OPS_COMPLEX64:
        return 0x5555555555555555;
      case NPU_OPS_FLOAT64:
        return 0xaaaaaaaaaaaaaaaa;
      case NPU_OPS_COMPLEX128:
        return 0x2222222222222222;
      default:
        return kEveryWord;
    }
  }

  __aicore__ static inline uint32_t Word(NpuOpsDType dtype) {
    switch (dtype) {
      case NPU_OPS_BOOL:
      case NPU_OPS_UINT8:
      case NPU_OPS_INT8:
        return 0x01010101;
      case NPU_OPS_INT16:
      case NPU_OPS_UINT16:
        return 0x00010001;
      case NPU_OPS_FLOAT8_E4M3FN:
        return 0x38383838;
      case NPU_OPS_FLOAT8_E5M2:
        return 0x3c3c3c3c;
      case NPU_OPS_FLOAT8_E4M3FNUZ:
      case NPU_OPS_FLOAT8_E5M2FNUZ:
        return 0x40404040;
      case NPU_OPS_FLOAT8_E8M0FNU:
        return 0x7f7f7f7f;
      case NPU_OPS_FLOAT16:
        return 0x3c003c00;
      case NPU_OPS_COMPLEX32:
        return 0x00003c00;
      case NPU_OPS_BFLOAT16:
        return 0x3f803f80;
      case NPU_OPS_FLOAT32:
      case NPU_OPS_COMPLEX64:
        return 0x3f800000;
      case NPU_OPS_FLOAT64:
      case NPU_OPS_COMPLEX128:
        return 0x3ff00000;
      default:
        return 1;
    }
  }
};

}  // namespace npu_ops::ones_like_op
