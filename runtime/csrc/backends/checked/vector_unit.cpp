#include "backends/checked/vector_unit.h"

#include <algorithm>
#include <cstring>

#include "backends/checked/casts.h"
#include "backends/checked/fault.h"
#include "backends/host/isa.h"
#include "launch/launch.h"
#include "npu_ops/checked/modes.h"

namespace npu_ops::checked {
namespace {

constexpr uint32_t kCompareMasks = 1 << NPU_OPS_UINT8 | 1 << NPU_OPS_INT8;
constexpr uint32_t kSelectMasks =
    1 << NPU_OPS_UINT8 | 1 << NPU_OPS_UINT16 | 1 << NPU_OPS_UINT32 | 1 << NPU_OPS_UINT64;

int Size(const NpuOpsLocal& tensor) { return ElementSize(NpuOpsDType(tensor.dtype)); }

void RequireDType(const char* name, uint32_t dtypes, int64_t dtype) {
  if (!(dtypes >> dtype & 1))
    Violate(rule::kDType, "the chip has no ", name, " for ", DTypeName(dtype));
}

void RequireParameters(const Instruction& instruction, const NpuOpsLocal& data) {
  using AscendC::SELMODE;
  const int64_t mode = instruction.parameters[0];
  switch (instruction.opcode) {
    case NPU_OPS_OP_SHIFT_LEFT:
    case NPU_OPS_OP_SHIFT_RIGHT:
      return RequireRange("the shift", instruction.scalar, 0, 8 * Size(data));
    case NPU_OPS_OP_COMPARE:
    case NPU_OPS_OP_COMPARE_SCALAR:
      if (data.dtype == NPU_OPS_INT32 && mode != int64_t(AscendC::CMPMODE::EQ)) {
        Violate(rule::kDType, "the chip compares int32_t only for EQ");
      }
      return;
    case NPU_OPS_OP_SELECT:
    case NPU_OPS_OP_SELECT_SCALAR:
      if ((mode == int64_t(SELMODE::VSEL_TENSOR_SCALAR_MODE)) !=
          (instruction.opcode == NPU_OPS_OP_SELECT_SCALAR)) {
        Violate(rule::kRange, "Select's mode does not match its last operand");
      }
      return;
  }
}

// Returns whether every offset was good.
template <typename T>
bool Gather(const Lanes& lanes, uint32_t base, uint32_t source_bytes) {
  const uint8_t *source = lanes.data[1], *source_garbage = lanes.garbage[1];
  const uint8_t* offsets = lanes.data[2];
  uint8_t *target = lanes.data[0], *target_garbage = lanes.garbage[0];
  for (int64_t i = 0, count = lanes.count; i < count; ++i) {
    uint32_t offset;
    std::memcpy(&offset, offsets + 4 * i, 4);
    const uint64_t at = uint64_t{offset} + base;
    if (offset % sizeof(T) != 0 || at + sizeof(T) > source_bytes) return false;
    std::memcpy(target + i * sizeof(T), source + at, sizeof(T));
    std::memcpy(target_garbage + i * sizeof(T), source_garbage + at, sizeof(T));
  }
  return true;
}

}  // namespace

const Arithmetic& ActiveArithmetic() {
  switch (host::ActiveIsa()) {
#if defined(NPU_OPS_HAS_avx2)
    case NPU_OPS_ISA_AVX2:
      return arithmetic::avx2;
    case NPU_OPS_ISA_AVX512:
      return arithmetic::avx512;
#elif defined(NPU_OPS_HAS_neon)
    case NPU_OPS_ISA_NEON:
      return arithmetic::neon;
#endif
    default:
      return arithmetic::baseline;
  }
}

VectorUnit::VectorUnit(UnifiedBuffer& memory, const Queues& queues, const planner::Chip& chip,
                       Rounding rounding)
    : memory_(memory),
      queues_(queues),
      chip_(chip),
      rounding_(rounding),
      arithmetic_(ActiveArithmetic()) {}

void VectorUnit::Run(const Instruction& instruction) {
  RequireRange("the count", instruction.count, 0, INT32_MAX);
  const char* name = instruction.row().name;
  const NpuOpsLocal* tensors = instruction.tensors;
  const NpuOpsLocal& data = instruction.data();
  RequireDType(name, instruction.row().dtypes, data.dtype);
  if (instruction.opcode == NPU_OPS_OP_CAST) return RunCast(instruction);
  if (instruction.opcode == NPU_OPS_OP_GATHER) return RunGather(instruction);
  if (instruction.opcode == NPU_OPS_OP_BRCB) return RunBrcb(instruction);
  if (data.dtype == NPU_OPS_FLOAT16 && instruction.opcode != NPU_OPS_OP_DUPLICATE &&
      memory_.has_values()) {
    Violate(rule::kDType, "the checker does not implement ", name, " for half");
  }
  RequireParameters(instruction, data);
  if (instruction.reduces_blocks()) return RunBlockReduction(instruction);
  if (instruction.repeated) return RunRepeated(instruction);

  // Compare drops a tail that is short of a repeat.
  const bool compares = instruction.compares();
  const int64_t count = compares ? instruction.count / 64 * 64 : instruction.count;
  int64_t bytes[4];
  std::fill_n(bytes, 4, count * Size(data));
  if (const int mask = instruction.mask_index(); mask >= 0) {
    RequireDType("such mask", compares ? kCompareMasks : kSelectMasks, tensors[mask].dtype);
    const bool reuses_mask = !compares && instruction.parameters[0] == 0;
    bytes[mask] = ((reuses_mask ? std::min<int64_t>(count, 64) : instruction.count) + 7) / 8;
  }
  Touch(instruction, {bytes, size_t(instruction.tensor_count())});
  for (int i = 1; i < instruction.tensor_count(); ++i) {
    if (!Overlap(tensors[0], bytes[0], tensors[i], bytes[i])) continue;
    if (tensors[0].address == tensors[i].address && bytes[0] == bytes[i]) continue;
    Violate(rule::kOverlap, name, "'s destination overlaps a source in part");
  }
  if (!memory_.has_values()) return;
  arithmetic_.run(Locate(instruction, count));
  // What the mask held before is no answer for that tail.
  if (compares) memory_.Spoil(tensors[0].address + count / 8, bytes[0] - count / 8);
}

void VectorUnit::Touch(const Instruction& instruction, std::span<const int64_t> bytes) {
  const NpuOpsLocal* tensors = instruction.tensors;
  for (size_t i = 0; i < bytes.size(); ++i) {
    memory_.RequireInside(tensors[i], bytes[i]);
    queues_.RequireHeld(tensors[i].address);
    if (i > 0) memory_.Read(kVector, tensors[i].address, bytes[i]);
  }
  memory_.Write(kVector, tensors[0].address, bytes[0]);
}

Lanes VectorUnit::Locate(const Instruction& instruction, int64_t count) {
  Lanes lanes{NpuOpsOpcode(instruction.opcode),
              NpuOpsDType(instruction.data().dtype),
              rounding_,
              chip_.nan_is_unequal,
              chip_.flushes_subnormals && instruction.scalar != planner::kKeepsSubnormals,
              chip_.flushes_subnormals && instruction.scalar == planner::kKeepsSubnormals,
              count,
              instruction.parameters[0],
              instruction.scalar,
              {},
              {}};
  for (int i = 0; i < instruction.tensor_count(); ++i) {
    lanes.data[i] = memory_.data(instruction.tensors[i].address);
    lanes.garbage[i] = memory_.garbage(instruction.tensors[i].address);
  }
  return lanes;
}

void VectorUnit::RunCast(const Instruction& instruction) {
  const NpuOpsLocal &to = instruction.tensors[0], &from = instruction.tensors[1];
  RequireCast(NpuOpsDType(to.dtype), NpuOpsDType(from.dtype), instruction.parameters[0]);
  const int64_t bytes[] = {instruction.count * Size(to), instruction.count * Size(from)};
  Touch(instruction, bytes);
  if (Overlap(to, bytes[0], from, bytes[1]) &&
      (to.address != from.address || bytes[0] > bytes[1])) {
    Violate(rule::kOverlap, "Cast widens in place, or overlaps its source in part");
  }
  if (memory_.has_values()) {
    Cast(Locate(instruction, instruction.count), NpuOpsDType(from.dtype), arithmetic_);
  }
}

// Gather may read anywhere in its source, so all of that counts as read.
void VectorUnit::RunGather(const Instruction& instruction) {
  const NpuOpsLocal &to = instruction.tensors[0], &from = instruction.tensors[1];
  const int64_t count = instruction.count, base = instruction.parameters[0];
  const int size = Size(to);
  RequireRange("Gather's count", count, 0, (kMostRepeats + 1) * kRepeat / size - 1);
  if (base % size != 0) Violate(rule::kAlignment, "Gather's base is within an element");
  const int64_t bytes[] = {count * size, std::max<int64_t>(from.bytes, size), count * 4};
  Touch(instruction, bytes);
  if (Overlap(to, bytes[0], from, bytes[1]) ||
      Overlap(to, bytes[0], instruction.tensors[2], bytes[2])) {
    Violate(rule::kOverlap, "Gather's destination overlaps a source");
  }
  const int64_t least = ((bytes[0] + kRepeat - 1) / kRepeat - 1) * kBlock + kRepeat;
  if (count > 0 && from.bytes < least) {
    Violate(rule::kGatherSource, "Gather's source has ", from.bytes,
            " bytes, and Huawei's debug mode requires ", least);
  }
  if (memory_.has_values()) {
    const Lanes lanes = Locate(instruction, count);
    if (!memory_.IsDefined(instruction.tensors[2].address, bytes[2])) {
      Violate(rule::kUninitialised, "Gather takes garbage for an offset");
    }
    if (!(size == 2 ? Gather<uint16_t> : Gather<uint32_t>)(lanes, base, from.bytes)) {
      Violate(rule::kBounds, "an offset of Gather is not that of an element of its source");
    }
  }
}

}  // namespace npu_ops::checked
