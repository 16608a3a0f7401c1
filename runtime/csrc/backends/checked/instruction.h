// An instruction's record, with what it leaves out filled in as zeros.
#pragma once

#include <algorithm>

#include "npu_ops/checked/stage_abi.h"

namespace npu_ops::checked {

struct Instruction {
  explicit Instruction(const NpuOpsInstruction& record)
      : opcode(record.opcode),
        line(record.line),
        file(record.file),
        count(record.count),
        scalar(record.scalar) {
    std::copy_n(record.tensors, std::min<size_t>(record.tensor_count, std::size(tensors)), tensors);
    std::copy_n(record.parameters, std::min<size_t>(record.parameter_count, std::size(parameters)),
                parameters);
  }

  int32_t opcode, line;
  const char* file;
  int64_t count;
  uint64_t scalar;
  NpuOpsLocal tensors[4] = {};
  int64_t parameters[8] = {};
};

}  // namespace npu_ops::checked
