// How the host cuts a row kernel into passes over a row, at compile time.
//
// A wire's level is the number of passes that must end before it is known. A reduction runs in the
// pass of its source's level. SumExponentials is two reductions: the maximum, and one pass later
// the sum. Deviations is two in the same way. Every element is stored in the last pass, so an
// output may replace an input.
//
// An action first runs in the first pass that needs it. A later pass either finds its results
// held in a buffer, or runs it again. For softmax:
//
//   pass 0   shift = max(x)
//   pass 1   terms = exp(x - shift), which are held;  sum = sum(terms)
//   pass 2   store terms * (1 / sum)
#ifndef NPU_OPS_HOST_PASSES_H_
#define NPU_OPS_HOST_PASSES_H_

#include "npu_ops/wiring.h"

namespace npu_ops::host {

constexpr uint64_t Bit(int index) { return uint64_t{1} << index; }

// Each member is a set of wires or of actions, with a bit for each.
struct Pass {
  uint64_t totals;        // the wires that its reductions give
  uint64_t new_actions;   // that it always runs
  uint64_t old_actions;   // that it runs first, unless their results are held
  uint64_t new_reads;     // the wires that its new actions, reductions and stores read
  uint64_t old_reads;     // the wires that its old actions read
  uint64_t loads, keeps;  // the held wires that it reads, and those that it writes
  // It does nothing but sum the terms of SumExponentials, from wires of the pass before.
  bool only_exponentials;
};

// What a reduction's wire combines, and how.
struct Total {
  NpuOpsActionKind kind;
  int source;
  bool squares;  // its terms are the squares of the source
};

struct Passes {
  int count;
  Pass passes[NPU_OPS_MAX_WIRES + 1];
  uint64_t row_actions[NPU_OPS_MAX_WIRES + 2];  // the Applies that are per row, by level
  Total totals[NPU_OPS_MAX_WIRES];
  int stored[NPU_OPS_MAX_OUTPUTS];  // each output's wire
  uint64_t element_outputs, positions, held;
};

// The wires with a value for each element that an action computes from others.
constexpr uint64_t ComputedBy(const NpuOpsAction& action, uint64_t row_wires) {
  if (action.kind == NPU_OPS_POSITION || action.result_count == 0) return 0;
  return (Bit(action.result_count) - 1) << action.first_result & ~row_wires;
}

// What the action needs for those wires.
constexpr uint64_t ReadBy(const NpuOpsAction& action) {
  const bool subtracts =
      action.kind == NPU_OPS_SUM_EXPONENTIALS || action.kind == NPU_OPS_DEVIATIONS;
  uint64_t wires = subtracts ? Bit(action.first_result) : 0;
  for (int i = 0; i < action.source_count; ++i) wires |= Bit(action.sources[i]);
  return wires;
}

// Gives each reduction and store its pass, with their sources in `new_reads`.
constexpr Passes PlaceReductions(const Wiring& wiring) {
  Passes plan = {};
  int levels[NPU_OPS_MAX_WIRES] = {}, last = 0;
  uint64_t stored = 0, exponential_sums = 0;
  const auto reduce = [&](NpuOpsActionKind kind, int source, int result, bool squares = false) {
    const int level = levels[source];
    plan.totals[result] = {kind, source, squares};
    plan.passes[level].totals |= Bit(result);
    plan.passes[level].new_reads |= Bit(source);
    levels[result] = level + 1;
    if (level > last) last = level;
  };
  for (int a = 0; a < wiring.action_count; ++a) {
    const NpuOpsAction& action = wiring.actions[a];
    const int source = action.sources[0], result = action.first_result;
    int level = 0;
    for (int i = 0; i < action.source_count; ++i) {
      if (levels[action.sources[i]] > level) level = levels[action.sources[i]];
    }
    if (action.kind == NPU_OPS_APPLY) {
      for (int i = 0; i < action.result_count; ++i) levels[result + i] = level;
      if (wiring.row_wires & Bit(result)) plan.row_actions[level] |= Bit(a);
    } else if (action.kind == NPU_OPS_POSITION) {
      plan.positions |= Bit(result);
    } else if (action.kind == NPU_OPS_STORE) {
      plan.stored[action.output] = source;
      if (wiring.row_wires & Bit(source)) continue;
      plan.element_outputs |= Bit(action.output);
      stored |= Bit(source);
      if (level > last) last = level;
    } else if (action.kind == NPU_OPS_SUM_EXPONENTIALS) {
      reduce(NPU_OPS_MAX, source, result);
      levels[result + 2] = level + 1;
      reduce(NPU_OPS_SUM, result + 2, result + 1);
      exponential_sums |= Bit(result + 1);
    } else if (action.kind == NPU_OPS_DEVIATIONS) {
      reduce(NPU_OPS_SUM, source, result);
      levels[result + 2] = level + 1;
      reduce(NPU_OPS_SUM, result + 2, result + 1, true);
    } else {
      reduce(action.kind, source, result);
    }
  }
  plan.count = last + 1;
  plan.passes[last].new_reads |= stored;
  for (int p = 1; p <= last; ++p) {
    Pass& pass = plan.passes[p];
    pass.only_exponentials = (pass.totals & ~exponential_sums) == 0 && (p < last || stored == 0);
  }
  return plan;
}

// The actions that compute `wires`, but for those that give `given`. Adds what they read to
// `wires`.
constexpr uint64_t ActionsFor(const Wiring& wiring, uint64_t& wires, uint64_t given) {
  uint64_t actions = 0;
  for (int a = wiring.action_count - 1; a >= 0; --a) {
    if ((ComputedBy(wiring.actions[a], wiring.row_wires) & wires & ~given) == 0) continue;
    actions |= Bit(a);
    wires |= ReadBy(wiring.actions[a]);
  }
  return actions;
}

// `cheap` has a bit for each action that runs again wherever it is needed, and is never held.
constexpr Passes PlanPasses(const Wiring& wiring, uint64_t cheap) {
  Passes plan = PlaceReductions(wiring);
  uint64_t known = 0;
  for (int p = 0; p < plan.count; ++p) {
    Pass& pass = plan.passes[p];
    pass.new_actions = ActionsFor(wiring, pass.new_reads, known);
    plan.held |= pass.old_reads = pass.loads = pass.new_reads & known;
    pass.old_actions = ActionsFor(wiring, pass.old_reads, 0);
    if (p > 0 && (pass.loads & ~plan.passes[p - 1].keeps) != 0) pass.only_exponentials = false;
    for (int a = 0; a < wiring.action_count; ++a) {
      if (pass.new_actions & ~cheap & Bit(a))
        pass.keeps |= ComputedBy(wiring.actions[a], wiring.row_wires);
    }
    known |= pass.keeps;
  }
  for (Pass& pass : plan.passes) pass.keeps &= plan.held;
  return plan;
}

}  // namespace npu_ops::host

#endif  // NPU_OPS_HOST_PASSES_H_
