// The cost model, which the checker reports and the planner minimises. Times are in cycles of one
// core. docs/reference/cost-model.md says which figures are fitted, theory or assumed.
#pragma once

#include "planner/chip.h"
#include "planner/instruction.h"

namespace npu_ops::planner {

// What a record costs the vector unit, whose waits count, and the scalar unit, which issues it.
struct Price {
  int32_t opcode;
  int64_t vector_cycles;
  int scalar_instructions;
  bool stalls;  // the scalar unit waits for it
};

Price PriceOf(const Chip& chip, const Instruction& instruction);

// The scalar instructions of the pipeline's own, between its records.
struct Bookkeeping {
  int core = 0, slab = 0, tile = 0, copy = 0;

  int64_t slabs = 0;  // of the busiest core, or 0 if its queues tell

  Bookkeeping() = default;
  Bookkeeping(bool dense, int operands, int held, int rank);
  static Bookkeeping OfRows(int64_t slabs);
};

// The same for a row kernel's visit to a slab, by its commands and the words of those it executes.
int VisitInstructions(int skipped, int executed, int words);

// A core's two units, given their data in time. The scalar unit runs ahead until a record stalls
// it.
struct Units {
  double scalar_cycles = 0, vector_cycles = 0;  // for which each is busy
  double scalar_end = 0, vector_end = 0;

  void Count(double scalar_instructions);
  void Issue(const Price& price);
  double end() const { return std::max(scalar_end, vector_end); }
  // An estimate of end(), from how long each unit is busy.
  double Together(bool branches) const;
};

// Replays a compute stage without running it: set NpuOpsStage::port to port(), and read `units`.
// npu_ops::All answers true, as it does for ordinary data.
struct Pricer {
  const Chip& chip;
  bool guarded = false;
  Units units = {};
  bool wrapped = false;  // while it prices what one instruction has become

  NpuOpsPort port();
};

// A core's copies, while `cores` share the memory.
struct Copies {
  int cores = 1;
  double in_cycles = 0, out_cycles = 0;
  double to_l2_cycles = 0;  // the copies out again, if only the core held them back

  // Every line starts in global memory on a multiple of `alignment`: pass any such number, as the
  // address ORed with the lines' pitch.
  void Add(const Chip& chip, bool inwards, double times, int64_t lines, int64_t line_bytes,
           uint64_t alignment);

  // `cached_bytes` is what the whole step moves through L2. What L2 cannot hold of the results has
  // to be written back, which holds up the reads.
  double Cycles(const Chip& chip, double cached_bytes, bool reads_bypass = false) const;
};

// A whole step from a cold L2, for a core with so many slabs. Its copies overlap its arithmetic,
// but for one slab's worth at the two ends.
double StepCycles(const Chip& chip, double copy_cycles, double unit_cycles, double slabs);

// A kernel that only the memory holds back.
NPU_OPS_API double StockSeconds(const Chip& chip, int64_t bytes_read, int64_t bytes_written);

}  // namespace npu_ops::planner
