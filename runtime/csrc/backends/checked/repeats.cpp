// The vector instructions that take repeats and strides in place of a count.
#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <ranges>
#include <vector>

#include "backends/checked/fault.h"
#include "backends/checked/vector_unit.h"
#include "launch/launch.h"

namespace npu_ops::checked {
namespace {

using planner::Signature;
using planner::Strides;

// The bytes of each repeat that the mask lets through.
struct Masked {
  explicit Masked(const Instruction& instruction)
      : size(ElementSize(NpuOpsDType(instruction.tensors[0].dtype))),
        words{uint64_t(instruction.parameters[0]), uint64_t(instruction.parameters[1])},
        lanes(words[1] ? 64 + std::bit_width(words[1]) : std::bit_width(words[0])),
        blocks((lanes * size + kBlock - 1) / kBlock) {}

  bool Has(int lane) const { return words[lane / 64] >> lane % 64 & 1; }
  bool is_prefix() const { return std::popcount(words[0]) + std::popcount(words[1]) == lanes; }

  // From an operand's start to the end of its last lane.
  int64_t Extent(Strides by, int64_t repeats) const {
    const int64_t last =
        by.block == 0 && blocks > 1 ? kBlock : lanes * size - (blocks - 1) * kBlock;
    return ((repeats - 1) * by.repeat + (blocks - 1) * by.block) * kBlock + last;
  }

  int size;
  uint64_t words[2];
  int lanes, blocks;  // up to the last that takes part
};

// An A2 allows these to sum into their second source. A 950 would need the barrier between repeats
// that our source turns off.
bool Accumulates(const Instruction& instruction, int source) {
  constexpr int kAllowed[] = {NPU_OPS_OP_ADD, NPU_OPS_OP_SUB, NPU_OPS_OP_MUL, NPU_OPS_OP_MAX,
                              NPU_OPS_OP_MIN};
  return source == 2 && std::ranges::count(kAllowed, instruction.opcode) != 0 &&
         instruction.tensors[0].dtype != NPU_OPS_INT16 &&
         (instruction.strides(0).repeat == 0 || instruction.strides(2).repeat == 0);
}

// Block by block, since operands may interleave. Within a repeat a source is the destination or is
// apart from it, and no repeat reads what an earlier one wrote.
void RequireNoOverlap(const Instruction& instruction, const Masked& masked, int source,
                      int64_t written_bytes, bool may_accumulate) {
  const Strides to = instruction.strides(0), from = instruction.strides(source);
  const int64_t shift =
      (instruction.tensors[source].address - instruction.tensors[0].address) / kBlock;
  if (shift == 0 && to == from && to.repeat > (masked.blocks - 1) * to.block) return;
  std::vector<int16_t> writer((written_bytes + kBlock - 1) / kBlock, -1);
  for (int repeat = 0; repeat < instruction.count; ++repeat) {
    const int64_t first_written = repeat * to.repeat, first_read = shift + repeat * from.repeat;
    for (int block = 0; block < masked.blocks; ++block) {
      int16_t& first_writer = writer[first_written + block * to.block];
      if (first_writer < 0) first_writer = repeat;
    }
    const bool in_place =
        first_read == first_written && (to.block == from.block || masked.blocks == 1);
    for (int block = 0; block < masked.blocks; ++block) {
      const size_t read = first_read + block * from.block;
      if (read >= writer.size() || writer[read] < 0) continue;
      if (writer[read] == repeat ? in_place : may_accumulate && Accumulates(instruction, source))
        continue;
      Violate(rule::kOverlap, instruction.row().name,
              writer[read] == repeat ? "'s destination overlaps a source in part"
                                     : " reads in one repeat what it wrote in an earlier one");
    }
  }
}

// Of the lanes whose bit is set. NaN wins, and -0 is below +0.
float ReduceBlock(int32_t opcode, const uint8_t* block, uint8_t chosen) {
  const bool sums = opcode == NPU_OPS_OP_BLOCK_SUM, is_max = opcode == NPU_OPS_OP_BLOCK_MAX;
  float x[8];
  for (int lane = 0; lane < 8; ++lane) {
    x[lane] = sums ? 0 : is_max ? -INFINITY : INFINITY;
    if (chosen >> lane & 1) std::memcpy(&x[lane], block + 4 * lane, 4);
  }
  if (sums) return ((x[0] + x[1]) + (x[2] + x[3])) + ((x[4] + x[5]) + (x[6] + x[7]));
  float best = x[0];
  for (const float value : x) {
    if (std::isnan(value)) return value;
    if (value == best ? std::signbit(value) != is_max : (value > best) == is_max) best = value;
  }
  return best;
}

}  // namespace

void VectorUnit::RunRepeated(const Instruction& instruction) {
  const planner::Row& row = instruction.row();
  const Masked masked(instruction);
  const int tensors = instruction.tensor_count();
  if (row.signature == Signature::kOwn && instruction.opcode != NPU_OPS_OP_DUPLICATE) {
    Violate(rule::kRange, "the checker has no repeat form of ", row.name);
  }
  RequireRange("the number of repeats", instruction.count, 0, kMostRepeats);
  RequireRange("the destination's block stride", instruction.strides(0).block, 1, UINT16_MAX);
  RequireRange("the destination's repeat stride", instruction.strides(0).repeat, 0, UINT8_MAX);
  if (masked.lanes == 0 || masked.lanes * masked.size > kRepeat) {
    Violate(rule::kRange, "the mask must choose from 1 to ", kRepeat / masked.size, " lanes");
  }
  if (instruction.count == 0) return;

  int64_t bytes[3];
  for (int i = 0; i < tensors; ++i)
    bytes[i] = masked.Extent(instruction.strides(i), instruction.count);
  Touch(instruction, {bytes, size_t(tensors)});
  for (int i = 1; i < tensors; ++i) {
    if (Overlap(instruction.tensors[0], bytes[0], instruction.tensors[i], bytes[i])) {
      RequireNoOverlap(instruction, masked, i, bytes[0], !chip_.computes_in_registers);
    }
  }
  if (!memory_.has_values()) return;

  // An operand whose lanes are not side by side goes through a dense copy.
  Lanes lanes = Locate(instruction, masked.lanes);
  alignas(64) uint8_t data[3][kRepeat] = {}, garbage[3][kRepeat] = {};
  const bool scatters = instruction.strides(0).block != 1 || !masked.is_prefix();
  for (int64_t repeat = 0; repeat < instruction.count; ++repeat) {
    const auto address = [&](int tensor, int block) {
      const Strides by = instruction.strides(tensor);
      return instruction.tensors[tensor].address + (repeat * by.repeat + block * by.block) * kBlock;
    };
    for (int i = 0; i < tensors; ++i) {
      const bool copied = i == 0 ? scatters : instruction.strides(i).block != 1;
      lanes.data[i] = copied ? data[i] : memory_.data(address(i, 0));
      lanes.garbage[i] = copied ? garbage[i] : memory_.garbage(address(i, 0));
      for (int block = 0; copied && block < masked.blocks; ++block) {
        std::memcpy(data[i] + block * kBlock, memory_.data(address(i, block)), kBlock);
        std::memcpy(garbage[i] + block * kBlock, memory_.garbage(address(i, block)), kBlock);
      }
    }
    arithmetic_.run(lanes);
    for (int lane = 0; scatters && lane < masked.lanes; ++lane) {
      if (!masked.Has(lane)) continue;
      const int byte = lane * masked.size;
      const int64_t to = address(0, byte / kBlock) + byte % kBlock;
      std::memcpy(memory_.data(to), data[0] + byte, masked.size);
      std::memcpy(memory_.garbage(to), garbage[0] + byte, masked.size);
    }
  }
}

// Huawei documents the sum as a tree. For a block that is wholly masked, an A2 leaves the
// destination alone, and a 950 writes the identity.
void VectorUnit::RunBlockReduction(const Instruction& instruction) {
  const NpuOpsLocal &to = instruction.tensors[0], &from = instruction.tensors[1];
  const Masked masked(instruction);
  const Strides by = instruction.strides(1);
  const int64_t repeats = instruction.count, pitch = instruction.strides(0).repeat * kBlock;
  RequireRange("the number of repeats", repeats, 1, kMostRepeats);
  RequireRange("a stride", std::max({by.block, by.repeat, pitch / kBlock}), 0, UINT16_MAX);
  RequireRange("the last lane of the mask", masked.lanes, 1, kRepeat / masked.size);
  const int results = chip_.computes_in_registers ? kRepeat / kBlock : masked.blocks;
  const int64_t bytes[] = {(repeats - 1) * pitch + 4 * results, masked.Extent(by, repeats)};
  Touch(instruction, bytes);
  if (Overlap(to, bytes[0], from, bytes[1])) {
    Violate(rule::kOverlap, instruction.row().name, "'s destination overlaps its source");
  }
  for (int64_t repeat = 0; memory_.has_values() && repeat < repeats; ++repeat) {
    for (int block = 0; block < results; ++block) {
      const uint8_t chosen = masked.words[0] >> 8 * block;
      if (chosen == 0 && !chip_.computes_in_registers) continue;
      const int64_t source = from.address + (repeat * by.repeat + block * by.block) * kBlock;
      const int64_t target = to.address + repeat * pitch + 4 * block;
      const float result = ReduceBlock(instruction.opcode, memory_.data(source), chosen);
      bool is_defined = chosen == 0xff && memory_.IsDefined(source, kBlock);
      if (chosen != 0xff) {
        is_defined = std::ranges::all_of(std::views::iota(0, 8), [&](int lane) {
          return (chosen >> lane & 1) == 0 || memory_.IsDefined(source + 4 * lane, 4);
        });
      }
      std::memcpy(memory_.data(target), &result, 4);
      std::memset(memory_.garbage(target), is_defined ? 0 : 0xff, 4);
    }
  }
}

void VectorUnit::RunBrcb(const Instruction& instruction) {
  constexpr int kBlocks = kRepeat / kBlock;
  const NpuOpsLocal &to = instruction.tensors[0], &from = instruction.tensors[1];
  const Strides by = instruction.strides(0);
  const int64_t repeats = instruction.count;
  const int size = ElementSize(NpuOpsDType(to.dtype));
  RequireRange("the number of repeats", repeats, 0, kMostRepeats);
  RequireRange("the destination's block stride", by.block, 1, UINT16_MAX);
  if (repeats == 0) return;
  const int64_t bytes[] = {((repeats - 1) * by.repeat + (kBlocks - 1) * by.block + 1) * kBlock,
                           repeats * kBlocks * size};
  Touch(instruction, bytes);
  if (Overlap(to, bytes[0], from, bytes[1])) {
    Violate(rule::kOverlap, "Brcb's destination overlaps its source");
  }
  // A word holds one element of 32 bits, or two copies of one of 16.
  const auto spread = [size](uint8_t* block, const uint8_t* element) {
    uint16_t halves[2];
    std::memcpy(&halves[0], element, 2);
    std::memcpy(&halves[1], element + size - 2, 2);
    for (int at = 0; at < kBlock; at += sizeof halves)
      std::memcpy(block + at, halves, sizeof halves);
  };
  for (int64_t i = 0; memory_.has_values() && i < repeats * kBlocks; ++i) {
    const int64_t block = to.address + (i / kBlocks * by.repeat + i % kBlocks * by.block) * kBlock;
    spread(memory_.data(block), memory_.data(from.address + i * size));
    spread(memory_.garbage(block), memory_.garbage(from.address + i * size));
  }
}

}  // namespace npu_ops::checked
