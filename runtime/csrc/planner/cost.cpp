#include "planner/cost.h"

#include <bit>
#include <cmath>
#include <span>

#include "launch/launch.h"
#include "npu_ops/checked/modes.h"
#include "planner/wrappers.h"

namespace npu_ops::planner {
namespace {

// Fitted to Huawei's measurements.
constexpr int kPartialRepeatCycles = 16;
constexpr double kReadWriteConflict = 1.75, kLineCycles = 0.5;

// Huawei's theory. Compare's API starts a new instruction after so many repeats.
constexpr int kGatheredPerCycle = 5, kCompareRepeats = 252;
constexpr int kBankGroups = 16, kBankBytes = 64 << 10, kBlocksInRepeat = kRepeat / kBlock;

// Scalar instructions, here and in Bookkeeping, are counted on a CPU that runs the pipeline over
// Huawei's headers.
constexpr int kCountFormInstructions = 22, kRepeatFormInstructions = 50;

// Assumed: no measurement is published.
constexpr int kScalarWaitCycles = 100, kScalarReadCycles = 10, kCoreBytesPerCycle = 64;
constexpr double kScalarInstructionCycles = 0.76;

// A vector instruction's operand in UB.
struct Traversal {
  int64_t address;
  Strides strides = {};
};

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

// How many times as long bank conflicts make a repeat: 1 without any, 2 for two sources that clash.
// Dense operands have none if all start on 256 bytes and the two sources differ by 256 modulo 512.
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

double ConflictFactor(const Instruction& instruction) {
  Traversal sources[3];
  size_t count = 0;
  const auto access = [&](int i) {
    return Traversal{instruction.tensors[i].address, instruction.strides(i)};
  };
  // MulAddDst's rate in the table already allows for reading its destination.
  const Row& row = instruction.row();
  if (instruction.reads_destination() && row.cycles == 1) {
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
  if (instruction.row().precision == Precision::kExact || instruction.scalar != kKeepsSubnormals)
    return 0;
  if (instruction.opcode == NPU_OPS_OP_DIV) return 135;
  return instruction.opcode == NPU_OPS_OP_SQRT ? 25 : 6;
}

int Size(const NpuOpsLocal& tensor) { return ElementSize(NpuOpsDType(tensor.dtype)); }

// On a 950 these take 32 lanes a cycle.
bool IsSlowOnIntegers(const Instruction& instruction) {
  constexpr int kSlow[] = {NPU_OPS_OP_ADD, NPU_OPS_OP_SUB, NPU_OPS_OP_MUL, NPU_OPS_OP_ADDS,
                           NPU_OPS_OP_MULS};
  return instruction.data().dtype == NPU_OPS_INT32 &&
         std::ranges::count(kSlow, instruction.opcode) != 0;
}

double RepeatCycles(const Chip& chip, const Instruction& instruction) {
  const Row& row = instruction.row();
  const int32_t opcode = instruction.opcode;
  if (chip.computes_in_registers) {
    const int ports = (instruction.tensor_count() + instruction.reads_destination() + 1) / 2;
    const int arithmetic = row.precision != Precision::kExact ? 4
                           : IsSlowOnIntegers(instruction)    ? 2
                                                              : 1;
    const bool scatters = opcode == NPU_OPS_OP_GATHER || instruction.strides(1).block != 1 ||
                          (instruction.tensor_count() == 3 && instruction.strides(2).block != 1);
    return std::max(ports + scatters, arithmetic) + FurtherInstructions(instruction);
  }
  if (opcode == NPU_OPS_OP_GATHER) return 64.0 / kGatheredPerCycle;
  // A Cast's operands advance at different rates, so no conflict lasts.
  if (opcode == NPU_OPS_OP_CAST) return row.cycles;
  if (opcode == NPU_OPS_OP_BRCB) return ConflictFactor({}, {0, instruction.strides(0)});
  return row.cycles * ConflictFactor(instruction);
}

Price PriceOfVector(const Chip& chip, const Instruction& instruction) {
  const int32_t opcode = instruction.opcode;
  const bool has_repeats = instruction.repeated || opcode == NPU_OPS_OP_BRCB;
  const int size = std::max(Size(instruction.data()),
                            opcode == NPU_OPS_OP_CAST ? Size(instruction.tensors[1]) : 0);
  const int64_t bytes = instruction.count * (has_repeats ? kRepeat : size);
  const int64_t repeats = CeilDiv(bytes, kRepeat);
  int64_t starts = instruction.compares() ? 1 + repeats / kCompareRepeats : 1;
  double work = repeats * RepeatCycles(chip, instruction);
  // First a Duplicate of one repeat and a load of the mask register, each behind a barrier.
  if (instruction.selects() && chip.select_has_barriers) {
    starts += 2;
    work += 1;
  }
  // A loop of registers masks every repeat alike.
  const bool is_partial = bytes % kRepeat != 0 && !chip.computes_in_registers;
  if (is_partial || instruction.reduces_blocks()) work += kPartialRepeatCycles;
  const int issue =
      has_repeats || opcode == NPU_OPS_OP_GATHER ? kRepeatFormInstructions : kCountFormInstructions;
  return {opcode, starts * chip.instruction_start_cycles + int64_t(std::ceil(work)),
          issue * (instruction.selects() ? 2 : 1), false};
}

// A line that starts off its natural alignment drags in that many more bytes.
double CopyCycles(const Chip& chip, int64_t lines, int64_t line_bytes, uint64_t alignment,
                  int cores) {
  const int64_t natural =
      std::clamp<int64_t>(std::bit_floor(uint64_t(line_bytes)), kBlock, chip.best_alignment);
  const int64_t moved =
      alignment % natural ? line_bytes + natural : CeilDiv(line_bytes, kBlock) * kBlock;
  const double bytes_per_cycle =
      std::min<double>(kCoreBytesPerCycle, chip.bytes_per_second / chip.hertz / cores);
  return chip.copy_start_cycles + lines * (kLineCycles + moved / bytes_per_cycle);
}

}  // namespace

Price PriceOf(const Chip& chip, const Instruction& instruction) {
  const int32_t opcode = instruction.opcode;
  if (instruction.is_vector()) return PriceOfVector(chip, instruction);
  if (opcode == NPU_OPS_OP_WAIT_FLAG && instruction.parameters[0] == PIPE_V &&
      instruction.parameters[1] == PIPE_S) {
    return {opcode, kScalarWaitCycles, 0, true};
  }
  if (opcode == NPU_OPS_OP_GET_VALUE) return {opcode, kScalarReadCycles, 0, true};
  if (opcode == NPU_OPS_OP_VISIT) {
    const int64_t* counts = instruction.parameters;
    return {opcode, 0, VisitInstructions(counts[0], counts[1], counts[2]), false};
  }
  if (opcode != NPU_OPS_OP_ALL) return {opcode, 0, 0, false};
  const int64_t repeats = CeilDiv(instruction.count, 8 * kRepeat);  // as npu_ops/masks.h does it
  const int64_t cycles =
      chip.instruction_start_cycles + kScalarWaitCycles + repeats * (1 + kScalarReadCycles);
  return {opcode, cycles, 2 * kCountFormInstructions, true};
}

Bookkeeping::Bookkeeping(bool dense, int operands, int held, int rank)
    : core(dense ? 450 : 1000 + 50 * operands * rank),
      slab(dense ? 160 : 220 + 10 * operands + 130 * held),
      tile(40 + 45 * operands),
      copy(dense ? 45 : 65) {}

Bookkeeping Bookkeeping::OfRows(int64_t slabs) {
  Bookkeeping books;
  books.core = 700;
  books.slab = 100;
  books.copy = 110;
  books.slabs = slabs;
  return books;
}

int VisitInstructions(int skipped, int executed, int words) {
  return 150 + 8 * skipped + 30 * executed + 12 * words;
}

void Units::Count(double scalar_instructions) {
  scalar_cycles += scalar_instructions * kScalarInstructionCycles;
  scalar_end += scalar_instructions * kScalarInstructionCycles;
}

void Units::Issue(const Price& price) {
  Count(price.scalar_instructions);
  if (price.vector_cycles == 0) return;
  vector_cycles += price.vector_cycles;
  vector_end = end() + price.vector_cycles;
  if (price.stalls) scalar_end = vector_end;
}

double Units::Together(bool branches) const {
  // Of the less busy unit's time: what a kernel that waits for its tests cannot hide, and otherwise
  // enough to break ties.
  const auto [less, more] = std::minmax(scalar_cycles, vector_cycles);
  return more + less * (branches ? 0.3 : 0.05);
}

NpuOpsPort Pricer::port() {
  return {this, [](void* self, const NpuOpsInstruction* record) -> int64_t {
            Pricer& pricer = *static_cast<Pricer*>(self);
            const Instruction instruction(*record);
            if (!pricer.wrapped && Flushes(pricer.chip, instruction)) {
              const pipeline::Guard anywhere{pricer.guarded, {}, {}, {}};
              pricer.wrapped = true;
              KeepSubnormals(pricer.port(), *record, &anywhere);
              pricer.wrapped = false;
            } else {
              pricer.units.Issue(PriceOf(pricer.chip, instruction));
            }
            return record->opcode == NPU_OPS_OP_ALL;
          }};
}

void Copies::Add(const Chip& chip, bool inwards, double times, int64_t lines, int64_t line_bytes,
                 uint64_t alignment) {
  (inwards ? in_cycles : out_cycles) +=
      times * CopyCycles(chip, lines, line_bytes, alignment, cores);
  if (!inwards) to_l2_cycles += times * CopyCycles(chip, lines, line_bytes, alignment, 1);
}

double Copies::Cycles(const Chip& chip, double cached_bytes, bool reads_bypass) const {
  // In Huawei's sample, results that have L2 to themselves fill it and cost the reads nothing.
  const double room = chip.l2_bytes * (reads_bypass ? 1 : chip.l2_share);
  const double held = std::min(1.0, room / std::max(cached_bytes, 1.0));
  const double spared = held * (reads_bypass ? 1 : 1 - chip.write_share);
  return std::max(in_cycles + out_cycles * (1 - spared), to_l2_cycles);
}

double StepCycles(const Chip& chip, double copy_cycles, double unit_cycles, double slabs) {
  const double memory = copy_cycles * chip.cold_slowdown;
  return chip.launch_seconds * chip.hertz + std::max(memory, unit_cycles) +
         std::min(memory, unit_cycles) / slabs;
}

double StockSeconds(const Chip& chip, int64_t bytes_read, int64_t bytes_written) {
  Copies copies{chip.cores};
  copies.Add(chip, true, 1, 1, CeilDiv(bytes_read, chip.cores), 0);
  copies.Add(chip, false, 1, 1, CeilDiv(bytes_written, chip.cores), 0);
  return StepCycles(chip, copies.Cycles(chip, bytes_read + bytes_written), 0, 1) / chip.hertz;
}

}  // namespace npu_ops::planner
