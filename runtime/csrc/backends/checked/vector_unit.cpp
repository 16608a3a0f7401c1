#include "backends/checked/vector_unit.h"

#include <algorithm>
#include <cstring>

#include "backends/checked/casts.h"
#include "backends/checked/fault.h"
#include "backends/host/isa.h"
#include "launch/launch.h"
#include "npu_ops/checked/vector.h"

namespace npu_ops::checked {
namespace {

constexpr int kMostRepeats = 255, kGatheredPerCycle = 5;

// Sets of dtypes, a bit for each.
constexpr uint32_t kFloats = 1 << NPU_OPS_FLOAT32 | 1 << NPU_OPS_FLOAT16;
constexpr uint32_t kNumbers = kFloats | 1 << NPU_OPS_INT16 | 1 << NPU_OPS_INT32;
constexpr uint32_t kShorts = 1 << NPU_OPS_INT16 | 1 << NPU_OPS_UINT16;
constexpr uint32_t kIntegers = kShorts | 1 << NPU_OPS_INT32 | 1 << NPU_OPS_UINT32;
constexpr uint32_t kMovable = kFloats | kIntegers | 1 << NPU_OPS_BFLOAT16;
constexpr uint32_t kComparable = kFloats | 1 << NPU_OPS_INT32;
constexpr uint32_t kCompareMasks = 1 << NPU_OPS_UINT8 | 1 << NPU_OPS_INT8;
constexpr uint32_t kSelectMasks =
    1 << NPU_OPS_UINT8 | 1 << NPU_OPS_UINT16 | 1 << NPU_OPS_UINT32 | 1 << NPU_OPS_UINT64;

struct Signature {
  const char* name;
  uint32_t dtypes;
  int tensors;
  int cycles_per_repeat = 1;
  int mask = -1;  // the tensor that holds a bit for each lane
};

// By opcode.
constexpr Signature kSignatures[] = {
    {"Add", kNumbers, 3},
    {"Sub", kNumbers, 3},
    {"Mul", kNumbers, 3},
    {"Div", kFloats, 3, 2},
    {"Max", kNumbers, 3},
    {"Min", kNumbers, 3},
    {"Adds", kNumbers, 2},
    {"Muls", kNumbers, 2},
    {"Maxs", kNumbers, 2},
    {"Mins", kNumbers, 2},
    {"Abs", kFloats, 2},
    {"Sqrt", kFloats, 2, 2},
    {"Ln", kFloats, 2, 2},
    {"FusedMulAdd", kFloats, 3},
    {"MulAddDst", kFloats, 3, 2},
    {"Axpy", kFloats, 2},
    {"And", kShorts, 3},
    {"Or", kShorts, 3},
    {"Not", kShorts, 2},
    {"ShiftLeft", kIntegers, 2},
    {"ShiftRight", kIntegers, 2},
    {"Duplicate", kMovable, 1},
    {"Duplicate", kMovable, 1},
    {"Compare", kComparable, 3, 1, 0},
    {"CompareScalar", kComparable, 2, 1, 0},
    {"Select", kFloats, 4, 1, 1},
    {"Select", kFloats, 3, 1, 1},
    {"Cast", ~0u, 2},
    {"Gather", kMovable, 3},
};
static_assert(std::size(kSignatures) == NPU_OPS_OP_GATHER + 1);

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

int Size(const NpuOpsLocal& tensor) { return ElementSize(NpuOpsDType(tensor.dtype)); }
int64_t Repeats(int64_t bytes) { return (bytes + kRepeat - 1) / kRepeat; }

bool Overlap(const NpuOpsLocal& a, int64_t a_bytes, const NpuOpsLocal& b, int64_t b_bytes) {
  return a.address < b.address + b_bytes && b.address < a.address + a_bytes;
}

void RequireDType(const char* name, uint32_t dtypes, int64_t dtype) {
  if (!(dtypes >> dtype & 1)) Violate(rule::kDType, "A2 has no ", name, " for ", DTypeName(dtype));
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
        Violate(rule::kDType, "A2 compares int32_t only for EQ");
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

VectorUnit::VectorUnit(UnifiedBuffer& memory, const Queues& queues, Rounding rounding)
    : memory_(memory), queues_(queues), rounding_(rounding), arithmetic_(ActiveArithmetic()) {}

int64_t VectorUnit::Run(const Instruction& instruction) {
  RequireRange("the opcode", instruction.opcode, 0, std::ssize(kSignatures) - 1);
  RequireRange("the count", instruction.count, 0, INT32_MAX);
  const Signature& signature = kSignatures[instruction.opcode];
  const NpuOpsLocal* tensors = instruction.tensors;
  const NpuOpsLocal& data = tensors[signature.mask == 0 ? 1 : 0];
  RequireDType(signature.name, signature.dtypes, data.dtype);
  if (instruction.repeated) return RunMaskedDuplicate(instruction);
  if (instruction.opcode == NPU_OPS_OP_CAST) return RunCast(instruction);
  if (instruction.opcode == NPU_OPS_OP_GATHER) return RunGather(instruction);
  if (data.dtype == NPU_OPS_FLOAT16 && instruction.opcode != NPU_OPS_OP_DUPLICATE) {
    Violate(rule::kDType, "the checker does not implement ", signature.name, " for half");
  }
  RequireParameters(instruction, data);

  // Compare drops a tail that is short of a repeat.
  const int64_t count = signature.mask == 0 ? instruction.count / 64 * 64 : instruction.count;
  int64_t bytes[4];
  std::fill_n(bytes, 4, count * Size(data));
  if (signature.mask >= 0) {
    RequireDType("such mask", signature.mask == 0 ? kCompareMasks : kSelectMasks,
                 tensors[signature.mask].dtype);
    const bool reuses_mask = signature.mask == 1 && instruction.parameters[0] == 0;
    bytes[signature.mask] = ((reuses_mask ? std::min<int64_t>(count, 64) : count) + 7) / 8;
  }
  Touch(instruction, {bytes, size_t(signature.tensors)});
  for (int i = 1; i < signature.tensors; ++i) {
    if (!Overlap(tensors[0], bytes[0], tensors[i], bytes[i])) continue;
    if (tensors[0].address == tensors[i].address && bytes[0] == bytes[i]) continue;
    Violate(rule::kOverlap, signature.name, "'s destination overlaps a source in part");
  }
  if (memory_.has_values()) {
    Lanes lanes = Locate(instruction, count);
    lanes.dtype = NpuOpsDType(data.dtype);
    arithmetic_.run(lanes);
  }
  return Repeats(count * Size(data)) * signature.cycles_per_repeat;
}

void VectorUnit::Touch(const Instruction& instruction, std::span<const int64_t> bytes) {
  const NpuOpsLocal* tensors = instruction.tensors;
  for (size_t i = 0; i < bytes.size(); ++i) {
    memory_.RequireInside(tensors[i], bytes[i]);
    queues_.RequireHeld(tensors[i].address);
    if (i > 0) memory_.Read(kVector, tensors[i].address, bytes[i]);
  }
  memory_.Write(kVector, tensors[0].address, bytes[0]);
  for (const NpuOpsLocal& input : read_only) {
    if (Overlap(tensors[0], bytes[0], input, input.bytes)) {
      Violate(rule::kReadOnly, "the compute stage writes to an input, which later tiles may reuse");
    }
  }
}

Lanes VectorUnit::Locate(const Instruction& instruction, int64_t count) {
  Lanes lanes{NpuOpsOpcode(instruction.opcode),
              NpuOpsDType(instruction.tensors[0].dtype),
              rounding_,
              count,
              instruction.parameters[0],
              instruction.scalar,
              {},
              {}};
  for (int i = 0; i < kSignatures[instruction.opcode].tensors; ++i) {
    lanes.data[i] = memory_.data(instruction.tensors[i].address);
    lanes.garbage[i] = memory_.garbage(instruction.tensors[i].address);
  }
  return lanes;
}

int64_t VectorUnit::RunMaskedDuplicate(const Instruction& instruction) {
  const NpuOpsLocal& target = instruction.tensors[0];
  const int64_t* mask = instruction.parameters;
  const int64_t block_stride = instruction.parameters[2], repeat_stride = instruction.parameters[3];
  const int size = Size(target);
  RequireRange("the number of repeats", instruction.count, 0, kMostRepeats);
  RequireRange("the block stride", block_stride, 1, UINT16_MAX);
  RequireRange("the repeat stride", repeat_stride, 0, UINT8_MAX);
  if (size == 4 && mask[1] != 0) Violate(rule::kRange, "a repeat has only 64 lanes of 32 bits");
  if (mask[0] == 0 && mask[1] == 0) Violate(rule::kRange, "the mask is empty");
  if (instruction.count == 0) return 0;

  int64_t offsets[kRepeat / 2], lanes = 0;
  for (int lane = 0; lane < kRepeat / size; ++lane) {
    if (!(mask[lane / 64] >> lane % 64 & 1)) continue;
    offsets[lanes++] = lane * size / kBlock * block_stride * kBlock + lane * size % kBlock;
  }
  const int64_t bytes =
      (instruction.count - 1) * repeat_stride * kBlock + offsets[lanes - 1] + size;
  Touch(instruction, {&bytes, 1});
  for (int64_t repeat = 0; memory_.has_values() && repeat < instruction.count; ++repeat) {
    for (int64_t lane = 0; lane < lanes; ++lane) {
      const int64_t address = target.address + repeat * repeat_stride * kBlock + offsets[lane];
      std::memcpy(memory_.data(address), &instruction.scalar, size);
      std::memset(memory_.garbage(address), 0, size);
    }
  }
  return instruction.count;
}

int64_t VectorUnit::RunCast(const Instruction& instruction) {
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
  return Repeats(std::max(bytes[0], bytes[1]));
}

// Gather may read anywhere in its source, so all of that counts as read.
int64_t VectorUnit::RunGather(const Instruction& instruction) {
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
  if (memory_.has_values()) {
    const Lanes lanes = Locate(instruction, count);
    if (!memory_.IsDefined(instruction.tensors[2].address, bytes[2])) {
      Violate(rule::kUninitialised, "Gather takes garbage for an offset");
    }
    if (!(size == 2 ? Gather<uint16_t> : Gather<uint32_t>)(lanes, base, from.bytes)) {
      Violate(rule::kBounds, "an offset of Gather is not that of an element of its source");
    }
  }
  return (count + kGatheredPerCycle - 1) / kGatheredPerCycle;
}

}  // namespace npu_ops::checked
