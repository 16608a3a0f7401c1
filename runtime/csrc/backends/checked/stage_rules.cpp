#include "backends/checked/stage_rules.h"

#include <algorithm>
#include <cstring>
#include <span>

#include "launch/launch.h"

namespace npu_ops::checked {
namespace {

// An absent tensor is given the address -kAbsent times its number, counting inputs first from 1.
constexpr int64_t kAbsent = int64_t{1} << 40;

bool Holds(const NpuOpsLocal& tensor, int64_t address) {
  return address >= tensor.address && address < tensor.address + tensor.bytes;
}

bool IsLogic(const Instruction& instruction) {
  return instruction.opcode == NPU_OPS_OP_AND || instruction.opcode == NPU_OPS_OP_OR ||
         instruction.opcode == NPU_OPS_OP_NOT;
}

}  // namespace

StageRules::StageRules(const Kernel& kernel, const NpuOpsStage& given, UnifiedBuffer& memory)
    : kernel_(kernel), memory_(memory), stage_(given) {
  const uint32_t needed = kernel.InputsOf(given.wanted);
  for (int i = 0; i < kernel.inputs; ++i) {
    inputs_[i] = needed >> i & 1 ? given.inputs[i] : NpuOpsLocal{-kAbsent * (1 + i), 0, 0};
  }
  const auto spoil = [&](const NpuOpsLocal& tensor) {
    if (tensor.bytes > 0 && !IsInput(tensor.address)) memory.Spoil(tensor.address, tensor.bytes);
  };
  for (int i = 0; i < kernel.outputs; ++i) {
    const NpuOpsLocal absent{-kAbsent * (1 + NPU_OPS_MAX_INPUTS + i), 0, 0};
    spoil(outputs_[i] = given.wanted >> i & 1 ? given.outputs[i] : absent);
  }
  if (memory.has_values()) FindPadding();
  stage_.inputs = inputs_.data();
  stage_.outputs = outputs_.data();
}

void StageRules::Before(const Instruction& instruction) {
  const NpuOpsLocal* tensors = instruction.tensors;
  if (instruction.opcode == NPU_OPS_OP_TAKE) took_nothing_ |= tensors[0].bytes == 0;
  if (instruction.opcode == NPU_OPS_OP_DUMP_TENSOR) RequirePresent(tensors[0]);
  if (instruction.opcode == NPU_OPS_OP_ALL) RequireAnswerable(instruction);
  if (!instruction.is_vector()) return;
  for (int i = 0; i < instruction.tensor_count(); ++i) RequirePresent(tensors[i]);
  if (kernel_.fills) return;
  // In a row kernel, an output or a temporary may take over an input that the stage is done with.
  if (IsInput(tensors[0].address) && Owners(tensors[0].address) == 0) {
    Violate(rule::kReadOnly, "the compute stage writes to an input, which later tiles may reuse");
  }
  RequireMasksUsedAsSuch(instruction);
  // An output that is written in part is reported once nothing can complete it.
  const int64_t lanes = LanesCovered(instruction);
  if (lanes != stage_.count && OutputAt(tensors[0].address) < 0) {
    Violate(rule::kWholeTile, instruction.row().name, " covers ", lanes, " of the tile's ",
            stage_.count, " lanes, and the rest keep what they held; ",
            IsMask(tensors[0]) && IsLogic(instruction) ? "use MaskAnd, MaskOr or MaskNot"
                                                       : "give it tile.count");
  }
}

void StageRules::After(const Instruction& instruction) {
  if (!instruction.is_vector() || kernel_.fills) return;
  last_ = {instruction.file, instruction.line};
  const NpuOpsLocal& written = instruction.tensors[0];
  if (const int output = OutputAt(written.address); output >= 0) {
    last_writes_[output] = {last_, LanesCovered(instruction)};
  }
  if (memory_.has_values() && !first_garbage_.file && *memory_.garbage(written.address) & 1) {
    first_garbage_ = last_;
  }
}

void StageRules::Finish() const {
  for (int i = 0; i < kernel_.outputs && !kernel_.fills; ++i) {
    if (!(stage_.wanted >> i & 1)) continue;
    const Write& write = last_writes_[i];
    const std::string name = "output " + std::to_string(i);
    if (!write.site.file) {
      throw Violation{rule::kUninitialised, "the compute stage ends without writing " + name,
                      last_};
    }
    if (write.lanes < stage_.count) {
      throw Violation{rule::kUninitialised,
                      "this last write of " + name + " covers " + std::to_string(write.lanes) +
                          " of the tile's " + std::to_string(stage_.count) + " lanes",
                      write.site};
    }
    if (const int64_t lane = FirstSpoiltLane(outputs_[i]); lane >= 0) {
      std::string detail =
          "this last write of " + name + " leaves garbage in lane " + std::to_string(lane);
      if (first_garbage_.file) detail += ", first computed at " + Describe(first_garbage_);
      throw Violation{rule::kUninitialised, detail, write.site};
    }
  }
}

void StageRules::RequirePresent(const NpuOpsLocal& tensor) const {
  const bool is_empty = tensor.address == 0 && tensor.bytes == 0;
  if (is_empty && took_nothing_) {
    Violate(rule::kUninitialised, "the kernel reads a Temporary or a Mask that nothing writes");
  }
  if (is_empty) {
    Violate(rule::kBounds, "the kernel uses a tensor with no memory. Take a Temporary or a Mask");
  }
  if (tensor.address >= 0) return;
  const int64_t number = (kAbsent / 2 - tensor.address) / kAbsent - 1;
  if (number < NPU_OPS_MAX_INPUTS) {
    Violate(rule::kBounds, "the kernel uses input ", number,
            ", which by kReads no wanted output needs");
  }
  Violate(rule::kBounds, "the kernel uses the unwanted output ", number - NPU_OPS_MAX_INPUTS,
          "; ask tile.Wants first");
}

// The host keeps a whole lane where the card keeps a bit, so only these uses mean the same on both.
void StageRules::RequireMasksUsedAsSuch(const Instruction& instruction) const {
  const bool on_masks = IsLogic(instruction) && IsMask(instruction.tensors[0]);
  for (int i = 0; i < instruction.tensor_count(); ++i) {
    if (i == instruction.mask_index() || IsMask(instruction.tensors[i]) == on_masks) continue;
    Violate(rule::kMaskUse, instruction.row().name,
            " takes a mask for numbers. A mask is only for "
            "Compare, Select, All, and logic with other masks");
  }
}

void StageRules::RequireAnswerable(const Instruction& all) const {
  const NpuOpsLocal& mask = all.tensors[0];
  RequirePresent(mask);
  if (all.count != stage_.count) {
    Violate(rule::kWholeTile, "All takes ", all.count, " of the tile's ", stage_.count, " lanes");
  }
  memory_.RequireInside(mask, all.count / 8);
  if (!memory_.has_values() || memory_.IsDefined(mask.address, all.count / 8)) return;
  for (int64_t lane = 0; lane < all.count; ++lane) {
    if (*memory_.garbage(mask.address + lane / 8) >> lane % 8 & 1 && HasData(lane)) {
      Violate(rule::kUninitialised, "All takes garbage in lane ", lane, " of its mask");
    }
  }
}

bool StageRules::IsMask(const NpuOpsLocal& tensor) const {
  return std::any_of(stage_.masks, stage_.masks + stage_.mask_count,
                     [&](const NpuOpsLocal& mask) { return Holds(mask, tensor.address); });
}

bool StageRules::IsInput(int64_t address) const {
  return std::ranges::any_of(std::span(inputs_).first(kernel_.inputs),
                             [&](const NpuOpsLocal& input) { return Holds(input, address); });
}

int StageRules::Owners(int64_t address) const {
  const auto holds = [&](const NpuOpsLocal& tensor) { return Holds(tensor, address); };
  return std::count_if(stage_.scratch, stage_.scratch + stage_.scratch_count, holds) +
         std::count_if(outputs_.begin(), outputs_.begin() + kernel_.outputs, holds);
}

int StageRules::OutputAt(int64_t address) const {
  for (int i = 0; i < kernel_.outputs; ++i) {
    if (Holds(outputs_[i], address)) return i;
  }
  return -1;
}

int64_t StageRules::LanesCovered(const Instruction& instruction) const {
  if (instruction.repeated || instruction.opcode == NPU_OPS_OP_BRCB) return stage_.count;
  if (instruction.opcode == NPU_OPS_OP_CAST) return instruction.count;
  const int64_t bytes = instruction.count * ElementSize(NpuOpsDType(instruction.data().dtype));
  return IsLogic(instruction) && IsMask(instruction.tensors[0]) ? 8 * bytes : bytes / 4;
}

// Before the stage runs, since it may overwrite an input.
void StageRules::FindPadding() {
  for (const NpuOpsLocal& input : inputs_) {
    if (input.bytes <= 0 || memory_.IsDefined(input.address, 4 * stage_.count)) continue;
    padding_.resize(stage_.count);
    for (int64_t lane = 0; lane < stage_.count; ++lane) {
      uint32_t garbage;
      std::memcpy(&garbage, memory_.garbage(input.address + 4 * lane), sizeof garbage);
      padding_[lane] |= garbage;
    }
  }
}

int64_t StageRules::FirstSpoiltLane(const NpuOpsLocal& output) const {
  if (!memory_.has_values() || memory_.IsDefined(output.address, 4 * stage_.count)) return -1;
  for (int64_t lane = 0; lane < stage_.count; ++lane) {
    if (!memory_.IsDefined(output.address + 4 * lane, 4) && HasData(lane)) return lane;
  }
  return -1;
}

}  // namespace npu_ops::checked
