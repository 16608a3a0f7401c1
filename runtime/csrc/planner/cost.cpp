#include "planner/cost.h"

#include <bit>
#include <cmath>

#include "launch/launch.h"
#include "npu_ops/checked/modes.h"
#include "planner/wrappers.h"

namespace npu_ops::planner {
namespace {

// Fitted to Huawei's measurements.
constexpr int kPartialRepeatCycles = 16;
constexpr double kReadWriteConflict = 1.75, kRowCycles = 0.5;

// Huawei's theory. Compare's API starts a new instruction after so many repeats.
constexpr int kGatheredPerCycle = 5, kCompareRepeats = 252;
constexpr int kBankGroups = 16, kBankBytes = 64 << 10, kBlocksInRepeat = kRepeat / kBlock;

// Assumed: no measurement is published.
constexpr int kScalarWaitCycles = 100, kScalarReadCycles = 10, kCoreBytesPerCycle = 64;

// The blocks that an operand touches in one repeat.
struct Footprint {
  Footprint() = default;
  Footprint(const Traversal& access, int repeat)
      : first(access.address / kBlock + repeat * access.strides.repeat),
        stride(access.strides.block) {
    for (int i = 0; i < (stride == 0 ? 1 : kBlocksInRepeat); ++i) {
      uses += uint64_t{1} << 4 * ((first + i * stride) & (kBankGroups - 1));
    }
  }

  int64_t bank() const { return first * kBlock / kBankBytes; }

  int64_t first = 0, stride = 0;
  uint64_t uses = 0;  // four bits for each bank group: how many of the blocks lie in it
};

// A bank group serves one read and one write in a cycle, though not in the same bank. A write that
// follows a read group for group is put off by a repeat, which costs nothing.
double RepeatFactor(std::span<const Footprint> reads, const Footprint& write) {
  double factor = 1;
  for (int shift = 0; shift < 4 * kBankGroups; shift += 4) {
    int readers = 0;
    for (const Footprint& read : reads) readers += read.uses >> shift & 15;
    factor = std::max<double>(factor, std::max<int>(readers, write.uses >> shift & 15));
  }
  for (const Footprint& read : reads) {
    if (read.bank() == write.bank() && (read.uses & write.uses) &&
        (read.first - write.first) % kBankGroups != 0) {
      factor = std::max(factor, kReadWriteConflict);
    }
  }
  return factor;
}

double ConflictFactor(const Instruction& instruction) {
  Traversal sources[3];
  size_t count = 0;
  const auto access = [&](int i) {
    return Traversal{instruction.tensors[i].address, instruction.strides(i)};
  };
  // MulAddDst's rate in the table already allows for reading its destination.
  const Row& row = instruction.row();
  if ((row.signature == Signature::kBinaryInto || row.signature == Signature::kScalarInto) &&
      row.cycles == 1) {
    sources[count++] = access(0);
  }
  for (int i = 1; i < instruction.tensor_count(); ++i) {
    if (i != instruction.mask_index()) sources[count++] = access(i);
  }
  // Compare writes so little that it is taken to follow its source.
  return ConflictFactor({sources, count}, instruction.compares() ? sources[0] : access(0));
}

// What a 950 adds to keep subnormals, counted in Huawei's routines. Each is assumed to take a
// cycle.
int FurtherInstructions(const Instruction& instruction) {
  if (instruction.row().precision == Precision::kExact || instruction.scalar == 0) return 0;
  if (instruction.opcode == NPU_OPS_OP_DIV) return 135;
  return instruction.opcode == NPU_OPS_OP_SQRT ? 25 : 6;
}

int Size(const NpuOpsLocal& tensor) { return ElementSize(NpuOpsDType(tensor.dtype)); }

}  // namespace

double ConflictFactor(std::span<const Traversal> sources, const Traversal& destination) {
  // The same operand twice is read once, and so is one that every repeat shares.
  Traversal distinct[3];
  int count = 0;
  bool dense = destination.strides == Strides{};
  for (const Traversal& source : sources.first(std::min(sources.size(), std::size(distinct)))) {
    const auto same = [&](const Traversal& other) {
      return other.address == source.address && other.strides == source.strides;
    };
    if (source.strides.repeat == 0 || std::any_of(distinct, distinct + count, same)) continue;
    distinct[count++] = source;
    dense = dense && source.strides == Strides{};
  }
  if (dense && count == 0) return 1;
  // The pattern of bank groups recurs after at most as many repeats as there are groups.
  const int period = dense ? 1 : kBankGroups;
  double total = 0;
  for (int repeat = 0; repeat < period; ++repeat) {
    Footprint reads[std::size(distinct)];
    for (int i = 0; i < count; ++i) reads[i] = {distinct[i], repeat};
    total += RepeatFactor({reads, size_t(count)}, {destination, repeat});
  }
  return total / period;
}

int64_t InstructionCycles(const Chip& chip, NpuOpsOpcode opcode, int64_t repeats,
                          bool whole_repeats, double conflict_factor) {
  int64_t starts = 1;
  double work = repeats * kRows[opcode].cycles * chip.repeat_cycles;
  if (chip.has_bank_conflicts) work *= conflict_factor;
  if (opcode == NPU_OPS_OP_GATHER) work = double(repeats) * 64 / kGatheredPerCycle;
  if (opcode == NPU_OPS_OP_COMPARE || opcode == NPU_OPS_OP_COMPARE_SCALAR) {
    starts += repeats / kCompareRepeats;
  }
  // First a Duplicate of one repeat and a load of the mask register, each behind a barrier.
  if ((opcode == NPU_OPS_OP_SELECT || opcode == NPU_OPS_OP_SELECT_SCALAR) &&
      chip.select_has_barriers) {
    starts += 2;
    work += 1;
  }
  return starts * chip.instruction_start_cycles + int64_t(std::ceil(work)) +
         (whole_repeats ? 0 : kPartialRepeatCycles);
}

int64_t VectorCycles(const Chip& chip, const Instruction& instruction) {
  const auto opcode = NpuOpsOpcode(instruction.opcode);
  const int64_t count = instruction.count;
  switch (opcode) {
    case NPU_OPS_OP_WAIT_FLAG:
      return instruction.parameters[0] == PIPE_V && instruction.parameters[1] == PIPE_S
                 ? kScalarWaitCycles
                 : 0;
    case NPU_OPS_OP_GET_VALUE:
      return kScalarReadCycles;
    case NPU_OPS_OP_ALL: {  // as npu_ops/masks.h does it
      const int64_t repeats = CeilDiv(count, 8 * kRepeat);
      return InstructionCycles(chip, NPU_OPS_OP_COMPARE_SCALAR, repeats) + kScalarWaitCycles +
             repeats * kScalarReadCycles;
    }
    case NPU_OPS_OP_GATHER:
      return InstructionCycles(chip, opcode, CeilDiv(count, 64), count % 64 == 0);
    case NPU_OPS_OP_CAST: {  // Its operands advance at different rates, so no conflict lasts.
      const int64_t bytes =
          count * std::max(Size(instruction.tensors[0]), Size(instruction.tensors[1]));
      return InstructionCycles(chip, opcode, CeilDiv(bytes, kRepeat), bytes % kRepeat == 0);
    }
    case NPU_OPS_OP_BRCB:
      return InstructionCycles(chip, opcode, count, true,
                               ConflictFactor({}, {0, instruction.strides(0)}));
    default:
      if (!instruction.is_vector()) return 0;
      const int64_t bytes = count * (instruction.repeated ? kRepeat : Size(instruction.data()));
      const int64_t repeats = CeilDiv(bytes, kRepeat);
      return InstructionCycles(chip, opcode, repeats, bytes % kRepeat == 0,
                               ConflictFactor(instruction)) +
             repeats * FurtherInstructions(instruction);
  }
}

NpuOpsPort Pricer::port() {
  return {this, [](void* self, const NpuOpsInstruction* record) -> int64_t {
            Pricer& pricer = *static_cast<Pricer*>(self);
            const Instruction instruction(*record);
            if (!pricer.wrapped && Flushes(pricer.chip, instruction)) {
              const pipeline::Guard anywhere;
              pricer.wrapped = true;
              KeepSubnormals(pricer.port(), *record, &anywhere);
              pricer.wrapped = false;
              return 0;
            }
            pricer.cycles += VectorCycles(pricer.chip, instruction);
            return record->opcode == NPU_OPS_OP_ALL && pricer.all;
          }};
}

// A row that starts off its natural alignment drags in one more line, or one more of its own size.
double CopyCycles(const Chip& chip, int64_t rows, int64_t row_bytes, uint64_t alignment,
                  int active_cores) {
  const int64_t natural =
      std::clamp<int64_t>(std::bit_floor(uint64_t(row_bytes)), kBlock, chip.line_bytes);
  const int64_t moved = CeilDiv(row_bytes, kBlock) * kBlock + (alignment % natural ? natural : 0);
  const double bytes_per_cycle =
      std::min<double>(kCoreBytesPerCycle, chip.copy_bytes_per_second / chip.hertz / active_cores);
  return chip.copy_start_cycles + rows * (kRowCycles + moved / bytes_per_cycle);
}

double TrafficCycles(const Chip& chip, double in_cycles, double out_cycles, int64_t cached_bytes) {
  return cached_bytes <= chip.l2_bytes ? std::max(in_cycles, out_cycles) : in_cycles + out_cycles;
}

}  // namespace npu_ops::planner
