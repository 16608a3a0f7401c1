// What each wire of a row kernel is made from, and the first pass that can have it.
#pragma once

#include <algorithm>
#include <array>
#include <bitset>
#include <utility>
#include <vector>

#include "planner/rows/schedule.h"

namespace npu_ops::planner::rows {

// An action that is taken apart has more wires.
constexpr int kMostWires = NPU_OPS_MAX_WIRES + kMostPlainInstructions * NPU_OPS_MAX_ACTIONS;
using Wires = std::bitset<kMostWires>;

struct Wire {
  enum Kind {
    kInput,
    kStage,  // `argument` is its action
    kPosition,
    kReduction,  // `argument` is its Combiner
    kShift,
    kTerms,       // exp(first source - second source)
    kMean,        // of a row with that sum
    kArithmetic,  // on two sources. `argument` says which
    // For a row that would be read again, a group of reductions that one pass finds together:
    kRunningExponentials,  // the maximum, and the sum of the exponentials below it
    kRunningDeviations,    // the sum, the sum of the squared deviations, and the count
  } kind = kInput;
  std::vector<int> sources = {};
  int argument = 0;
  bool per_row = false;
  int pass = 0;  // the first that can have it
  bool is_needed = false;
  std::vector<int> group = {};
  bool is_broadcast_input = false;  // along the lines of a slab, or across them

  bool is_broadcast() const { return per_row || is_broadcast_input; }
  bool reduces() const { return kind == kReduction || !group.empty(); }
};

// The kernel's wires, with SumExponentials and Deviations taken apart.
class Graph {
 public:
  Graph(const Problem& problem, const Form& form, const Policy& policy)
      : wires(problem.kernel().wires), has_passes_(policy.pieces != Policy::Pieces::kOne) {
    const Kernel& kernel = problem.kernel();
    for (int i = 0; i < kernel.inputs; ++i) {
      wires[i].per_row = kernel.IsPerRow(i);
      wires[i].is_broadcast_input = !wires[i].per_row && form.inputs[i].shape != kSlab;
    }
    for (int index = 0; index < std::ssize(kernel.actions); ++index) {
      const auto& plain = problem.profiles[index].plain;
      const Action& action = kernel.actions[index];
      if (policy.takes_stages_apart && plain && TakeApart(action, *plain)) continue;
      Add(kernel, action, index, has_passes_ && policy.keeping == Keeping::kNothing);
    }
    for (const Action& action : kernel.actions) {
      if (action.kind != NPU_OPS_STORE) continue;
      const Wire& stored = wires[action.sources[0]];
      Need(action.sources[0]);
      if (!stored.per_row) passes = std::max(passes, stored.pass + 1);
    }
    for (int wire = 0; wire < std::ssize(wires); ++wire) {
      const Wire& each = wires[wire];
      if (!each.is_needed || !each.reduces()) continue;
      reductions.push_back(wire);
      passes = std::max(passes, each.pass);
    }
    std::ranges::stable_sort(reductions, {}, [&](int wire) { return wires[wire].pass; });
    // The parts' last reductions meet in one more step.
    if (policy.pieces == Policy::Pieces::kInParts &&
        ReductionsBefore(passes - 1) < std::ssize(reductions)) {
      ends_without_pieces = true;
      ++passes;
    }
  }

  int ReductionsBefore(int pass) const {
    return std::ranges::count_if(reductions, [&](int wire) { return wires[wire].pass <= pass; });
  }
  int NumberOf(int reduction) const {
    return std::ranges::find(reductions, reduction) - reductions.begin();
  }

  Wires Keepable(Keeping keeping) const {
    Wires keepable;
    for (int wire = 0; keeping != Keeping::kNothing && wire < std::ssize(wires); ++wire) {
      const Wire& each = wires[wire];
      keepable[wire] =
          keeping == Keeping::kInputs
              ? each.kind == Wire::kInput
              : each.kind != Wire::kPosition && (keeping == Keeping::kEverything || each.pass == 0);
    }
    return keepable;
  }

  std::vector<Wire> wires;
  std::vector<int> reductions;  // those that are needed, in the order of their passes
  int passes = 1;
  bool ends_without_pieces = false, took_a_stage_apart = false;

 private:
  void Add(const Kernel& kernel, const Action& action, int index, bool runs_along) {
    const std::vector<int> sources(action.sources, action.sources + action.source_count);
    const int first = action.first_result;
    switch (action.kind) {
      case NPU_OPS_APPLY:
        for (int wire = first; wire < first + action.result_count; ++wire) {
          Define(wire, {Wire::kStage, sources, index, kernel.IsPerRow(wire)});
        }
        return;
      case NPU_OPS_POSITION:
        return Define(first, {Wire::kPosition});
      case NPU_OPS_SUM:
        return Define(first, {Wire::kReduction, sources, kSum, true});
      case NPU_OPS_MAX:
        return Define(first, {Wire::kReduction, sources, kMax, true});
      case NPU_OPS_MIN:
        return Define(first, {Wire::kReduction, sources, kMin, true});
      case NPU_OPS_SUM_EXPONENTIALS:
        return AddExponentials(sources[0], first, runs_along);
      case NPU_OPS_DEVIATIONS:
        return AddDeviations(sources[0], first, runs_along);
      case NPU_OPS_STORE:
        return;
    }
  }

  static Arithmetic ArithmeticOf(int opcode) {
    if (opcode == NPU_OPS_OP_ADD) return kPlus;
    if (opcode == NPU_OPS_OP_SUB) return kMinus;
    if (opcode == NPU_OPS_OP_MUL) return kTimes;
    return opcode == NPU_OPS_OP_DIV ? kOver : kSize;
  }

  // Gives each instruction a wire. Returns false if that would spare no spreading, and the caller
  // then defines the action's results anew.
  bool TakeApart(const Action& action, const std::vector<PlainInstruction>& instructions) {
    std::array<int, kStageTensors> holds;  // the wire in each of the stage's tensors
    holds.fill(-1);
    std::copy_n(action.sources, action.source_count, holds.begin());
    const size_t known = wires.size();
    bool spares = false, is_sound = true;
    int results = 0;
    for (auto each = instructions.begin(); is_sound && each != instructions.end(); ++each) {
      const Arithmetic how = ArithmeticOf(each->opcode);
      int left = holds[each->a], right = holds[each->b];
      is_sound = left >= 0 && right >= 0 && each->to >= action.source_count;
      if (!is_sound) break;
      if (wires[left].is_broadcast() && (how == kPlus || how == kTimes)) std::swap(left, right);
      spares |= wires[right].is_broadcast() && !wires[left].is_broadcast();
      const int output = each->to - action.source_count;
      const bool is_result =
          output < action.result_count &&
          std::ranges::count(each, instructions.end(), each->to, &PlainInstruction::to) == 1;
      results += is_result;
      holds[each->to] = is_result ? action.first_result + output : AddWire();
      Define(holds[each->to], {Wire::kArithmetic, {left, right}, how});
    }
    const auto is_per_row = [&](int wire) { return wires[wire].per_row; };
    if (is_sound && spares && results == action.result_count &&
        !std::all_of(action.sources, action.sources + action.source_count, is_per_row)) {
      return took_a_stage_apart = true;
    }
    wires.resize(known);
    return false;
  }

  int AddWire() {
    wires.emplace_back();
    return wires.size() - 1;
  }

  void DefineGroup(Wire::Kind kind, int source, const std::vector<int>& group) {
    for (const int wire : group) {
      Define(wire, {.kind = kind, .sources = {source}, .per_row = true, .group = group});
    }
  }

  void AddExponentials(int source, int shift, bool runs_along) {
    const int maximum = AddWire(), sum = shift + 1, terms = shift + 2;
    Define(maximum, {Wire::kReduction, {source}, kMax, true});
    Define(shift, {Wire::kShift, {maximum}, 0, true});
    Define(terms, {Wire::kTerms, {source, shift}, kMinus});
    Define(sum, {Wire::kReduction, {terms}, kSum, true});
    if (runs_along) DefineGroup(Wire::kRunningExponentials, source, {maximum, sum});
  }

  void AddDeviations(int source, int mean, bool runs_along) {
    const int sum = AddWire(), squares = mean + 1, deviations = mean + 2;
    Define(sum, {Wire::kReduction, {source}, kSum, true});
    Define(mean, {Wire::kMean, {sum}, 0, true});
    Define(deviations, {Wire::kArithmetic, {source, mean}, kMinus});
    if (runs_along) return DefineGroup(Wire::kRunningDeviations, source, {sum, squares, AddWire()});
    const int squared = AddWire();
    Define(squared, {Wire::kArithmetic, {deviations, deviations}, kTimes});
    Define(squares, {Wire::kReduction, {squared}, kSum, true});
  }

  void Define(int number, Wire wire) {
    for (const int source : wire.sources) wire.pass = std::max(wire.pass, wires[source].pass);
    wire.pass += has_passes_ && wire.reduces();
    wires[number] = std::move(wire);
  }

  void Need(int number) {
    Wire& wire = wires[number];
    if (std::exchange(wire.is_needed, true)) return;
    for (const int source : wire.sources) Need(source);
    for (const int other : wire.group) Need(other);
  }

  const bool has_passes_;
};

}  // namespace npu_ops::planner::rows
