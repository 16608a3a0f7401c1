// An instruction's record and its row of the table, as the cost model and the checker read them.
#pragma once

#include <algorithm>
#include <array>

#include "npu_ops/checked/stage_abi.h"

namespace npu_ops::planner {

inline constexpr int64_t kBlock = 32, kRepeat = 256;  // in bytes

// The `scalar` of a record of Div, Sqrt, Ln or Exp.
inline constexpr uint64_t kKeepsSubnormals = 1;

// Sets of dtypes, a bit for each.
namespace types {
inline constexpr uint32_t kFloats = 1 << NPU_OPS_FLOAT32 | 1 << NPU_OPS_FLOAT16;
inline constexpr uint32_t kNumbers = kFloats | 1 << NPU_OPS_INT16 | 1 << NPU_OPS_INT32;
inline constexpr uint32_t kShorts = 1 << NPU_OPS_INT16 | 1 << NPU_OPS_UINT16;
inline constexpr uint32_t kIntegers = kShorts | 1 << NPU_OPS_INT32 | 1 << NPU_OPS_UINT32;
inline constexpr uint32_t kMovable = kFloats | kIntegers | 1 << NPU_OPS_BFLOAT16;
inline constexpr uint32_t kComparable = kFloats | 1 << NPU_OPS_INT32;
inline constexpr uint32_t kAny = ~0u;
}  // namespace types

enum class Signature { kUnary, kBinary, kScalar, kBinaryInto, kScalarInto, kOwn };
enum class Precision { kExact, kUlp0, kUlp1 };

// A row of npu_ops/instruction_table.h.
struct Row {
  const char* name = nullptr;
  Signature signature = Signature::kOwn;
  uint32_t dtypes = 0;
  int cycles = 0;
  Precision precision = Precision::kExact;
};

// By opcode. Those of the vector instructions come before the copies'.
inline constexpr auto kRows = [] {
  std::array<Row, NPU_OPS_OP_COPY_IN> rows;
#define NPU_OPS_ROW(Name, OPCODE, number, form, dtypes, cycles, precision) \
  rows[number] = {#Name, Signature::k##form, types::k##dtypes, cycles, Precision::k##precision};
  NPU_OPS_INSTRUCTIONS(NPU_OPS_ROW)
#undef NPU_OPS_ROW
  rows[NPU_OPS_OP_SELECT_SCALAR] = rows[NPU_OPS_OP_SELECT];
  return rows;
}();

// In blocks: from one block of a repeat to the next, and from one repeat to the next.
struct Strides {
  int64_t block = 1, repeat = kRepeat / kBlock;

  bool operator==(const Strides&) const = default;
};

// A record, with what it leaves out filled in as zeros.
struct Instruction {
  explicit Instruction(const NpuOpsInstruction& record)
      : opcode(record.opcode & ~NPU_OPS_OP_REPEATED),
        line(record.line),
        file(record.file),
        repeated(record.opcode & NPU_OPS_OP_REPEATED),
        count(record.count),
        scalar(record.scalar) {
    std::copy_n(record.tensors, std::min<size_t>(record.tensor_count, std::size(tensors)), tensors);
    std::copy_n(record.parameters, std::min<size_t>(record.parameter_count, std::size(parameters)),
                parameters);
    if (opcode == NPU_OPS_OP_DUPLICATE_MASKED) {
      opcode = NPU_OPS_OP_DUPLICATE;
      repeated = true;
    }
  }

  bool is_vector() const { return size_t(opcode) < kRows.size() && kRows[opcode].name; }
  const Row& row() const { return kRows[opcode]; }
  bool compares() const {
    return opcode == NPU_OPS_OP_COMPARE || opcode == NPU_OPS_OP_COMPARE_SCALAR;
  }
  bool selects() const { return opcode == NPU_OPS_OP_SELECT || opcode == NPU_OPS_OP_SELECT_SCALAR; }

  bool reduces_blocks() const {
    return opcode >= NPU_OPS_OP_BLOCK_SUM && opcode <= NPU_OPS_OP_BLOCK_MIN;
  }

  bool reads_destination() const {
    return row().signature == Signature::kBinaryInto || row().signature == Signature::kScalarInto;
  }

  // The tensor that holds a bit for each lane, or -1.
  int mask_index() const { return compares() ? 0 : selects() ? 1 : -1; }
  const NpuOpsLocal& data() const { return tensors[compares() ? 1 : 0]; }

  int tensor_count() const {
    switch (opcode) {
      case NPU_OPS_OP_DUPLICATE:
        return 1;
      case NPU_OPS_OP_COMPARE:
      case NPU_OPS_OP_SELECT_SCALAR:
      case NPU_OPS_OP_GATHER:
        return 3;
      case NPU_OPS_OP_SELECT:
        return 4;
      default:
        return row().signature == Signature::kBinary || row().signature == Signature::kBinaryInto
                   ? 3
                   : 2;
    }
  }

  Strides strides(int tensor) const {
    if (repeated) return {parameters[2 + 2 * tensor], parameters[3 + 2 * tensor]};
    if (opcode != NPU_OPS_OP_BRCB) return {};
    return tensor == 0 ? Strides{parameters[0], parameters[1]} : Strides{0, 1};
  }

  int32_t opcode, line;
  const char* file;
  bool repeated;  // then `count` is of repeats
  int64_t count;
  uint64_t scalar;
  NpuOpsLocal tensors[4] = {};
  int64_t parameters[8] = {};
};

}  // namespace npu_ops::planner
