// What a compute stage needs and costs, found by having it issue its instructions to a recorder.
#pragma once

#include <array>
#include <memory>
#include <vector>

#include "launch/launch.h"
#include "planner/chip.h"

namespace npu_ops::planner {

// A stage's tensors are numbered: its inputs, its outputs, and from here on its temporaries.
inline constexpr int kFirstTemporary = NPU_OPS_MAX_INPUTS + NPU_OPS_MAX_OUTPUTS;
inline constexpr int kStageTensors = kFirstTemporary + NPU_OPS_MAX_SCRATCH;

// Two tensors that one instruction reads, and what it costs them to share banks.
struct Clash {
  int a, b, weight;
};

// A bit for each tensor, of up to 64, that should start 256 bytes late.
uint64_t Stagger(const std::vector<Clash>& clashes);

struct PlainInstruction {
  int opcode, to, a, b;  // Abs has its source twice
};
inline constexpr int kMostPlainInstructions = 6;

struct Profile {
  int temporaries = 0, masks = 0;  // the most that any path holds at once
  bool branches = false;           // on its data
  bool guarded = false;            // it needs pipeline/guard.h on this chip

  // A bit for each tensor that should start 256 bytes late, to keep sources out of each other's
  // banks. The operands' bits count the inputs first.
  uint32_t staggered_operands = 0, staggered_temporaries = 0;
  std::shared_ptr<const std::vector<Clash>> clashes = {};

  // For each output and temporary, a bit for each tensor whose memory it may take over: on no path
  // is that tensor used once this one has been written.
  std::array<uint64_t, kStageTensors> overwritable = {};

  // Its instructions, if they are only a few Add, Sub, Mul, Div and Abs that need no guard.
  std::shared_ptr<const std::vector<PlainInstruction>> plain = {};

  // With ordinary data and those starts.
  double tile_cycles = 0, repeat_cycles = 0;
  double scalar_cycles = 0;  // for a tile
};

// For the launch's kernel, wanted outputs, dtypes, and the attributes that it may branch on. Throws
// if the kernel holds more tensors than a Tile has.
Profile ProfileOf(const Launch& launch, const Chip& chip);

}  // namespace npu_ops::planner
