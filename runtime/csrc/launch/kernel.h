// A kernel of a loaded library, whichever ABI it was built for.
#pragma once

#include <array>
#include <functional>
#include <string>

#include "npu_ops/abi.h"
#include "npu_ops/checked/stage_abi.h"

namespace npu_ops {

using HostLoop = std::function<void(const NpuOpsSpan*)>;

// It lives as long as the process.
struct Kernel {
  const char* name;
  const char* type_name;  // its struct in `source`
  std::string source;     // the op's kernel.h
  bool fills;
  int inputs, outputs, attributes;
  int scratch, masks;                               // numbered ones, which precede the named
  std::array<uint32_t, NPU_OPS_MAX_OUTPUTS> reads;  // for each output, a bit for each input

  // Each is empty where the op's library lacks it.
  HostLoop host[NPU_OPS_ISA_COUNT][NPU_OPS_RESULT_TYPE_COUNT];
  std::function<void(const NpuOpsStage*)> issue_instructions;

  bool loops_add_to_sums = false;  // see NpuOpsSpanOperand::repeats
  bool branches_on_attributes = true;
  uint32_t only_outputs = 0;  // the one set that its host loops serve, or 0 for any
  std::string library = {};   // the path that it was loaded from

  // A bit for each input that the outputs in `wanted` need.
  uint32_t InputsOf(uint32_t wanted) const {
    uint32_t bits = 0;
    for (int i = 0; i < outputs; ++i) bits |= wanted >> i & 1 ? reads[i] : 0;
    return bits;
  }
};

}  // namespace npu_ops
