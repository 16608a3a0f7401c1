#include "planner/profile.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <stdexcept>

#include "planner/cost.h"
#include "planner/remembered.h"

namespace npu_ops::planner {
namespace {

// Each tensor of the tile gets a range of addresses to itself, which tells which one it is.
constexpr int64_t kRangeBytes = 1 << 20;
constexpr int kFirstMask = kStageTensors;
constexpr int kRanges = kFirstMask + NPU_OPS_MAX_MASKS;

// Of a kernel's questions about its data, the first so many are tried with both answers.
constexpr int kMostBranches = 8;

int RangeOf(const NpuOpsLocal& tensor) { return tensor.address / kRangeBytes - 1; }

void Replay(const Launch& launch, const NpuOpsPort& port, int repeats, uint64_t staggered) {
  const Kernel& kernel = *launch.kernel;
  NpuOpsLocal tensors[kRanges];
  for (int range = 0; range < kRanges; ++range) {
    const int64_t late = (staggered >> range & 1) * kRepeat;
    tensors[range] = {(range + 1) * kRangeBytes + late, kRangeBytes - late, NPU_OPS_FLOAT32};
  }
  float attributes[NPU_OPS_MAX_ATTRIBUTES] = {};
  std::ranges::copy(launch.attributes, attributes);
  const NpuOpsStage stage{.count = 64 * repeats,
                          .port = port,
                          .wanted = launch.wanted(),
                          .result_type = launch.result_type,
                          .inputs = tensors,
                          .outputs = tensors + kernel.inputs,
                          .scratch = tensors + kFirstTemporary,
                          .masks = tensors + kFirstMask,
                          .attributes = attributes,
                          .input_count = kernel.inputs,
                          .output_count = kernel.outputs,
                          .scratch_count = NPU_OPS_MAX_SCRATCH,
                          .mask_count = NPU_OPS_MAX_MASKS,
                          .attribute_count = kernel.attributes};
  kernel.issue_instructions(&stage);
}

struct Recorder {
  int inputs;
  bool chip_guards;
  uint32_t refusals = 0;  // a bit for each question to answer with false
  int questions = 0;
  uint64_t used = 0;
  bool saw_empty = false, saw_guarded = false;
  bool guards_only_inputs = true;
  std::vector<Clash> clashes = {};
  bool is_plain = true;
  std::vector<PlainInstruction> plain = {};
  uint64_t written = 0;  // a bit for each tensor, on the path at hand
  std::array<uint64_t, kStageTensors> used_later = {};  // than each tensor's first write

  static int64_t Issue(void* self, const NpuOpsInstruction* record) {
    return static_cast<Recorder*>(self)->Take(Instruction(*record));
  }

  bool Take(const Instruction& instruction) {
    if (instruction.opcode == NPU_OPS_OP_ALL) {
      const int question = questions++;
      return (refusals >> std::min(question, kMostBranches - 1) & 1) == 0;
    }
    if (instruction.opcode == NPU_OPS_OP_DUMP_TENSOR) used_later.fill(~uint64_t{0});
    if (!instruction.is_vector()) return false;
    const Row& row = instruction.row();
    const bool guarded = row.precision == Precision::kUlp0 && instruction.scalar == 0;
    saw_guarded |= guarded;
    RecordIfPlain(instruction);
    // The guard has to divide twice in place, and a Cast's operands may differ in size.
    FollowWrites(instruction, !(guarded && chip_guards) && !instruction.repeated &&
                                  (row.signature != Signature::kOwn || instruction.selects()));
    std::vector<int> sources;
    for (int i = 0; i < instruction.tensor_count(); ++i) {
      const int range = RangeOf(instruction.tensors[i]);
      saw_empty |= range < 0;
      if (range < 0) continue;
      used |= uint64_t{1} << range;
      guards_only_inputs &= !guarded || i == 0 || range < inputs;
      if (range >= kFirstMask || (i == 0 && !instruction.reads_destination())) continue;
      for (const int other : sources) {
        if (other != range) clashes.push_back({other, range, row.cycles});
      }
      sources.push_back(range);
    }
    return false;
  }

  void RecordIfPlain(const Instruction& instruction) {
    const int opcode = instruction.opcode;
    const bool is_known = opcode == NPU_OPS_OP_ADD || opcode == NPU_OPS_OP_SUB ||
                          opcode == NPU_OPS_OP_MUL || opcode == NPU_OPS_OP_ABS ||
                          (opcode == NPU_OPS_OP_DIV && !chip_guards);
    is_plain &= is_known && !instruction.repeated && instruction.data().dtype == NPU_OPS_FLOAT32 &&
                plain.size() < kMostPlainInstructions;
    if (!is_plain) return;
    const auto tensor = [&](int index) { return RangeOf(instruction.tensors[index]); };
    plain.push_back({opcode, tensor(0), tensor(1), tensor(instruction.tensor_count() - 1)});
    is_plain = std::ranges::all_of(std::array{tensor(0), plain.back().a, plain.back().b},
                                   [](int range) { return range >= 0 && range < kStageTensors; });
  }

  void FollowWrites(const Instruction& instruction, bool works_in_place) {
    const auto bit = [&](int index) {
      const int range = RangeOf(instruction.tensors[index]);
      return range >= 0 && range < kStageTensors ? uint64_t{1} << range : 0;
    };
    const auto use = [&](uint64_t tensors) {
      for (int each = 0; each < kStageTensors; ++each) {
        if (written >> each & 1) used_later[each] |= tensors;
      }
    };
    if (!works_in_place) written |= bit(0);
    for (int i = 1; i < instruction.tensor_count(); ++i) use(bit(i));
    written |= bit(0);
    use(bit(0));
  }
};

// Whether no input, and no quotient of two, can be subnormal in float32.
bool HasNarrowInputs(const Launch& launch) {
  return std::ranges::all_of(launch.inputs, [](const Operand& input) {
    if (input.is_tensor()) return input.dtype != NPU_OPS_FLOAT32 && input.dtype != NPU_OPS_BFLOAT16;
    return !input.present() || input.value == 0 || std::abs(std::logb(input.value)) < 60;
  });
}

Profile Measure(const Launch& launch, const Chip& chip) {
  Recorder ordinary{launch.kernel->inputs, chip.flushes_subnormals};
  Replay(launch, {&ordinary, Recorder::Issue}, 1, 0);
  Recorder any = ordinary;
  int asked = any.questions;
  while (++any.refusals < 1u << std::min(asked, kMostBranches)) {
    any.questions = any.written = 0;
    Replay(launch, {&any, Recorder::Issue}, 1, 0);
    asked = std::max(asked, any.questions);
  }

  Profile profile;
  profile.temporaries = std::bit_width(any.used % (uint64_t{1} << kFirstMask) >> kFirstTemporary);
  profile.masks = std::bit_width(any.used >> kFirstMask);
  if (any.saw_empty &&
      (profile.temporaries == NPU_OPS_MAX_SCRATCH || profile.masks == NPU_OPS_MAX_MASKS)) {
    throw std::length_error("npu_ops: kernel " + std::string(launch.kernel->name) +
                            " holds more than " + std::to_string(NPU_OPS_MAX_SCRATCH) +
                            " temporaries or " + std::to_string(NPU_OPS_MAX_MASKS) +
                            " masks at once");
  }
  profile.guarded = chip.flushes_subnormals && any.saw_guarded &&
                    !(any.guards_only_inputs && HasNarrowInputs(launch));
  profile.branches = ordinary.questions > 0 || profile.guarded;
  const uint64_t staggered = Stagger(ordinary.clashes);
  profile.staggered_operands = staggered % (1 << kFirstTemporary);
  profile.staggered_temporaries = staggered >> kFirstTemporary;
  profile.clashes = std::make_shared<std::vector<Clash>>(std::move(ordinary.clashes));
  if (asked == 0 && ordinary.is_plain) {
    profile.plain = std::make_shared<std::vector<PlainInstruction>>(std::move(ordinary.plain));
  }
  // With more questions than were tried, some path may not have been seen.
  for (int i = 0; asked <= kMostBranches && i < kStageTensors; ++i) {
    profile.overwritable[i] = ~any.used_later[i];
  }

  Pricer few{chip, profile.guarded}, many = few;
  Replay(launch, few.port(), 32, staggered);
  Replay(launch, many.port(), 128, staggered);
  profile.repeat_cycles = (many.units.vector_cycles - few.units.vector_cycles) / 96;
  profile.tile_cycles = few.units.vector_cycles - 32 * profile.repeat_cycles;
  profile.scalar_cycles = few.units.scalar_cycles;
  return profile;
}

}  // namespace

// Few tensors meet in a kernel, so try every choice for the first of them and improve on the rest.
uint64_t Stagger(const std::vector<Clash>& clashes) {
  constexpr int kExhaustive = 10;
  std::vector<int> ranges;
  for (const Clash& clash : clashes) {
    for (const int range : {clash.a, clash.b}) {
      if (std::ranges::count(ranges, range) == 0) ranges.push_back(range);
    }
  }
  uint64_t staggered = 0, best = 0;
  int least = INT32_MAX;
  const auto consider = [&] {
    int cost = 0;
    for (const auto& [a, b, weight] : clashes) {
      cost += (staggered >> a & 1) == (staggered >> b & 1) ? weight : 0;
    }
    if (cost < least) least = cost, best = staggered;
  };
  consider();
  for (uint32_t gray = 1; gray < 1u << std::min<int>(kExhaustive, ranges.size()); ++gray) {
    staggered ^= uint64_t{1} << ranges[std::countr_zero(gray)];
    consider();
  }
  for (const int range : ranges) {
    staggered = best ^ uint64_t{1} << range;
    consider();
  }
  return best;
}

Profile ProfileOf(const Launch& launch, const Chip& chip) {
  Key key{reinterpret_cast<intptr_t>(launch.kernel), launch.wanted(), launch.result_type,
          chip.architecture, HasNarrowInputs(launch)};
  if (launch.kernel->branches_on_attributes) {
    for (const double value : launch.attributes) key.push_back(std::bit_cast<int64_t>(value));
  }
  thread_local Remembered<Profile> profiles;
  return profiles.Get(std::move(key), [&] { return Measure(launch, chip); });
}

}  // namespace npu_ops::planner
