// A row kernel's actions as passes of commands on values, before anything has a size or a place.
#pragma once

#include <vector>

#include "planner/profile.h"
#include "planner/rows/form.h"

namespace npu_ops::planner::rows {

// What is to be planned, and for what.
struct Problem {
  const Launch& launch;
  const Chip& chip;
  std::vector<Profile> profiles;  // for each action, if it applies a stage
  // An output is the same memory as an input, so that input cannot be read again after the store.
  bool overwrites_input = false, overwrites_per_row = false;

  const Kernel& kernel() const { return *launch.kernel; }
  int partials_in() const { return kernel().inputs; }
  int output_transfer(int output) const { return kernel().inputs + 1 + output; }
  int partials_out() const { return output_transfer(kernel().outputs); }
};

// Which wires stay in UB from one pass to a later one. The others are computed again.
enum class Keeping { kNothing, kInputs, kFirstPass, kEverything };

struct Policy {
  enum class Pieces {
    kOne,      // a slab has whole rows, so one pass does everything
    kSeveral,  // one core makes all the passes over a band
    kInParts,  // several cores share a band, so each pass is a step
  } pieces;
  // A stage of plain arithmetic becomes commands, which read a broadcast operand with a stride of
  // 0. That takes more instructions, and spares the tile that the operand would be spread over.
  bool takes_stages_apart = false;
  Keeping keeping = Keeping::kNothing;
  bool holds_inputs = true;  // a steady input is read once for a run
  bool holds_sums = true;    // a steady output is summed in UB over a run
};

// What a value's buffer has room for.
enum class Room : uint8_t {
  kTile,
  kVector,  // a value for each row
  kEighth,  // a block for each line, and what ReduceAlong needs
  kStash,
  kKept,    // a tile for each piece
  kFolded,  // a line, or a value for each line, for each piece
  kSlot,    // in a queue's buffer
};
inline constexpr int kWorkRooms = int(Room::kSlot);

struct Value {
  Room room;
  int buffer = -1;  // among those of its room, or a slot's transfer
};

struct Use {
  Use(int value = -1) : value(value) {}

  int value;
  bool next_line = false;  // of a stash: the one for the piece at hand
  int reduction = 0;       // of the slots for the parts' reductions: which of them
};

struct Order {
  Code code;
  uint8_t when;
  ShapeName shape;
  int argument;
  std::vector<Use> uses;  // as the command's places
  StageCounts counts = {};

  int words() const { return Command::kHeader + uses.size() + (code == kApply); }
};

struct PassOrders {
  uint8_t when = kAlways;
  bool has_one_piece = false;
  uint32_t copies = 0;
  std::vector<Order> orders = {};
};

// One step.
struct Schedule {
  std::vector<PassOrders> passes;
  std::vector<Value> values;
  std::vector<uint8_t> copied_when;  // for each transfer
  int reductions_in = 0, reductions_out = 0;
  std::array<int, kWorkRooms> buffers = {};  // how many there are of each room
  int masks = 0;

  int words() const;
};

// Empty if the policy would change nothing from a simpler one, or its program is too long.
std::vector<Schedule> Schedules(const Problem& problem, const Form& form, const Policy& policy);

}  // namespace npu_ops::planner::rows
