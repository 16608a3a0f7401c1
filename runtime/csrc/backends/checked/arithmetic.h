// What the vector instructions compute. arithmetic.cpp is built once for each instruction set, and
// shares the host backend's arithmetic so that the two backends agree bit for bit.
#pragma once

#include <cstdint>

#include "npu_ops/checked/stage_abi.h"

namespace npu_ops::checked {

// All but kNearest move the results of Div, Sqrt, Ln and Exp by 1 ULP and round multiply-adds
// twice. kFlushing is kMixed on a card that also flushes their subnormals, unasked.
enum class Rounding { kNearest, kUp, kDown, kMixed, kFlushing };
inline constexpr const char* kRoundingNames[] = {"nearest", "up", "down", "mixed"};

// An instruction that has passed the rules, on `count` lanes of float32 or of an integer type.
// Operands may be read, though not written, up to a whole register past the end.
struct Lanes {
  NpuOpsOpcode opcode;
  NpuOpsDType dtype;
  Rounding rounding;
  bool nan_is_unequal, flushes_subnormals;
  bool is_routine;  // a 950's form that keeps subnormals
  int64_t count;
  int64_t mode;  // of a comparison
  uint64_t scalar;
  uint8_t* data[4];  // as NpuOpsInstruction::tensors
  uint8_t* garbage[4];
};

struct Arithmetic {
  // Sets the destination's data and garbage. Cast and Gather are not done here.
  void (*run)(const Lanes& lanes);
  // Between float32 and float16 or bfloat16, rounding to nearest.
  void (*widen)(NpuOpsDType dtype, const uint8_t* from, float* to, int64_t count);
  void (*narrow)(NpuOpsDType dtype, const float* from, uint8_t* to, int64_t count);
};

namespace arithmetic {
extern const Arithmetic baseline, avx2, avx512, neon;
}

// That of the instruction set in use.
const Arithmetic& ActiveArithmetic();

}  // namespace npu_ops::checked
