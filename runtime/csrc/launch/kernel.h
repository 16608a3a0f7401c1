// A kernel of a loaded library.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "npu_ops/abi.h"
#include "npu_ops/checked/stage_abi.h"

namespace npu_ops {

using HostLoop = NpuOpsHostLoop;

struct Kernel;

struct Action : NpuOpsAction {
  // An Apply's, with all the attributes of its row kernel. Null for any other action, and in a
  // library that has only host loops.
  const Kernel* stage;
};

// It lives as long as the process.
struct Kernel {
  const char* name;
  const char* type_name;  // its struct in `source`
  std::string source;     // the op's kernel.h
  std::string library;    // the path that it was loaded from
  bool fills;
  int inputs, outputs, attributes;
  std::array<uint32_t, NPU_OPS_MAX_OUTPUTS> reads;  // for each output, a bit for each input
  bool branches_on_attributes;
  uint32_t only_outputs;  // the one set of outputs that it serves, or 0 for any

  // Each is null where the op's library lacks it. A row kernel issues no instructions of its own.
  HostLoop host[NPU_OPS_ISA_COUNT][NPU_OPS_RESULT_TYPE_COUNT];
  void (*issue_instructions)(const NpuOpsStage*);

  // The rest is for a row kernel: see npu_ops/row_kernel.h.
  const NpuOpsRowLoops* host_rows[NPU_OPS_ISA_COUNT][NPU_OPS_RESULT_TYPE_COUNT];
  std::vector<Action> actions;
  int wires;
  uint64_t row_wires;    // a bit for each wire that is per row, of which the inputs come first
  uint32_t row_outputs;  // a bit for each output that stores such a wire
  bool has_position;

  bool reduces_rows() const { return !actions.empty(); }
  bool IsPerRow(int wire) const { return (row_wires >> wire & 1) != 0; }

  // A bit for each input that the outputs in `wanted` need.
  uint32_t InputsOf(uint32_t wanted) const {
    uint32_t bits = 0;
    for (int i = 0; i < outputs; ++i) bits |= wanted >> i & 1 ? reads[i] : 0;
    return bits;
  }
};

}  // namespace npu_ops
