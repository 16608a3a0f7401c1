// RMSNorm of bfloat16, on rows of several pieces that stay in UB, becomes:
//
//   first band of a run   widen the weight, and keep it
//   pass 0                widen x, and keep it; Square; reduce along the lines, into a stash
//     as the stash closes   reduce across the stash
//   pass 1, first piece   Scale; spread it over a tile
//     every piece           Norm; narrow into the output's slot
//
// Each reduction and each store asks for the wires that it needs, so a pass has no others.
#include "planner/rows/schedule.h"

#include <algorithm>
#include <utility>

#include "npu_ops/pipeline/convert.h"
#include "planner/rows/graph.h"
#include "planner/rows/lifetimes.h"

namespace npu_ops::planner::rows {
namespace {

using Pieces = Policy::Pieces;

// Writes the passes of one step.
class Writer {
 public:
  Writer(const Problem& problem, const Form& form, const Policy& policy, const Graph& graph,
         const Wires& keep)
      : problem_(problem),
        form_(form),
        policy_(policy),
        graph_(graph),
        keep_(keep),
        has_pieces_(policy.pieces != Pieces::kOne),
        in_parts_(policy.pieces == Pieces::kInParts),
        first_piece_(has_pieces_ ? kFirstPiece : kAlways) {
    for (int transfer = 0; transfer <= problem.partials_out(); ++transfer) {
      schedule_.values.push_back({Room::kSlot, transfer});
    }
    schedule_.copied_when.resize(schedule_.values.size());
  }

  void AddPass(int index) {
    const bool is_last = index + 1 == graph_.passes;
    index_ = index;
    pass_ = &passes_.emplace_back();
    if (is_last && graph_.ends_without_pieces) pass_->has_one_piece = true;
    tiles_ = own_ = {};
    row_when_ = first_piece_;
    for (const Action& action : problem_.kernel().actions) {
      if (IsStoredNow(action)) StoreElements(action);
    }
    for (const int wire : graph_.reductions) {
      if (has_pieces_ && graph_.wires[wire].pass == index + 1) ReducePieces(wire);
    }
    if (has_pieces_ && !in_parts_) row_when_ = kLastPiece;
    for (const Action& action : problem_.kernel().actions) {
      if (is_last && action.kind == NPU_OPS_STORE && IsPerRow(action)) StoreRows(action);
    }
    if (!in_parts_) return;
    schedule_.reductions_in = graph_.ReductionsBefore(index);
    schedule_.reductions_out = graph_.ReductionsBefore(index + 1) - schedule_.reductions_in;
  }

  Schedule Finish() {
    std::vector<PassOrders>& all = schedule_.passes;
    if (!opening_.orders.empty()) all.push_back(std::move(opening_));
    for (auto* passes : {&steady_, &passes_, &flushes_}) {
      std::ranges::move(*passes, std::back_inserter(all));
    }
    return std::move(schedule_);
  }

  Wires reused;  // the kept wires that a later pass took

 private:
  static int Slot(int transfer) { return transfer; }

  int New(Room room) {
    schedule_.values.push_back({room});
    return schedule_.values.size() - 1;
  }

  void Emit(Code code, int when, ShapeName shape, int argument, std::vector<Use> uses) {
    pass_->orders.push_back({code, uint8_t(when), shape, argument, std::move(uses)});
  }

  // Returns the transfer's slot.
  int Copy(int transfer, int when) {
    pass_->copies |= 1u << transfer;
    schedule_.copied_when[transfer] = when;
    return Slot(transfer);
  }

  // Writes a value once for each core.
  int Constant(Code code, Room room, int argument = 0) {
    const int value = New(room);
    const ShapeName shape = room == Room::kVector ? kWholeBand : kWholeSlab;
    opening_.orders.push_back({code, kAlways, shape, argument, {value}});
    return value;
  }

  bool IsPerRow(const Action& store) const { return graph_.wires[store.sources[0]].per_row; }

  bool IsStoredNow(const Action& action) const {
    if (action.kind != NPU_OPS_STORE || IsPerRow(action)) return false;
    const int last = graph_.passes - 1 - graph_.ends_without_pieces;
    return index_ == (problem_.overwrites_input ? last : graph_.wires[action.sources[0]].pass);
  }

  // Where a command is to put a wire that has a value for each element.
  int Destination(int wire) {
    if (tiles_[wire].value >= 0 || lasting_[wire].value >= 0) return New(Room::kTile);
    if (keep_[wire]) {
      kept_[wire] = true;
      return (tiles_[wire] = lasting_[wire] = New(Room::kKept)).value;
    }
    for (const Action& action : problem_.kernel().actions) {
      if (!IsStoredNow(action) || action.sources[0] != wire) continue;
      const Access& output = form_.outputs[action.output];
      if (output.dtype != NPU_OPS_FLOAT32 || output.summed != 0) continue;
      return (tiles_[wire] = Slot(problem_.output_transfer(action.output))).value;
    }
    return (tiles_[wire] = New(Room::kTile)).value;
  }

  // The wire as a tile, in the pass at hand.
  Use Elements(int number) {
    if (tiles_[number].value >= 0) return tiles_[number];
    if (lasting_[number].value >= 0) {
      reused[number] = kept_[number];
      return lasting_[number];
    }
    const Wire& wire = graph_.wires[number];
    if (wire.kind == Wire::kInput && !form_.inputs[number].is_tensor) {
      return lasting_[number] = Constant(kFill, Room::kTile, number);
    }
    if (wire.per_row) {
      const Use rows = Rows(number);
      SpreadRows(tiles_[number] = New(Room::kTile), rows, first_piece_);
    } else if (wire.kind == Wire::kInput) {
      return Input(number);
    } else if (wire.kind == Wire::kStage) {
      ApplyStage(wire.argument);
    } else if (wire.kind == Wire::kPosition) {
      if (positions_ < 0) positions_ = Constant(kNumberLanes, Room::kTile);
      if (!has_pieces_) return positions_;
      Emit(kPosition, kAlways, kSlab, 0, {Destination(number), positions_});
    } else {
      Combine(number);
      if (wire.kind == Wire::kTerms) {
        // Their own sum is at least 1, so only another reader would miss a subnormal term.
        Emit(kExponential, kAlways, kSlab, IsReadByAnAction(number), {tiles_[number]});
      }
    }
    return tiles_[number];
  }

  bool IsReadByAnAction(int number) const {
    return std::ranges::any_of(problem_.kernel().actions, [&](const Action& action) {
      return std::count(action.sources, action.sources + action.source_count, number) > 0;
    });
  }

  // The wire as a value for each row, which lasts for the rest of the band.
  Use Rows(int number) {
    if (vectors_[number].value >= 0) return vectors_[number];
    const Wire& wire = graph_.wires[number];
    if (wire.kind == Wire::kInput) {
      vectors_[number] = RowInput(number);
    } else if (wire.kind == Wire::kStage) {
      ApplyStage(wire.argument);
    } else if (wire.kind == Wire::kShift) {
      const Use maximum = Rows(wire.sources[0]);
      Emit(kShift, row_when_, kOnePerRow, 0, {vectors_[number] = New(Room::kVector), maximum});
    } else if (wire.kind == Wire::kMean) {
      const Use sum = Rows(wire.sources[0]), length = Constant(kCount, Room::kVector, kOfRow);
      Emit(kCombine, row_when_, kOnePerRow, kOver,
           {vectors_[number] = New(Room::kVector), sum, length});
    } else if (in_parts_) {
      JoinParts(number);
    } else {
      const Use source = Elements(wire.sources[0]);
      ReduceSlab(vectors_[number] = New(Room::kVector), wire.argument, source);
    }
    return vectors_[number];
  }

  void Combine(int number) {
    const Wire& wire = graph_.wires[number];
    const Arithmetic how = Arithmetic(wire.argument);
    const int second = wire.sources[1];
    const Wire& right = graph_.wires[second];
    if (how == kSize || !right.is_broadcast()) {
      const Use a = Elements(wire.sources[0]), b = Elements(second);
      return Emit(kCombine, kAlways, kSlab, how, {Destination(number), a, b});
    }
    const Use own = right.per_row ? Rows(second) : OwnElements(second);
    const Use left = Elements(wire.sources[0]);
    if (right.per_row) return SpreadRows(Destination(number), own, kAlways, how, left);
    SpreadInput(Destination(number), own, second, how, left);
  }

  void ApplyStage(int index) {
    const Action& action = problem_.kernel().actions[index];
    const Profile& profile = problem_.profiles[index];
    const bool per_row = graph_.wires[action.first_result].per_row;
    const Room room = per_row ? Room::kVector : Room::kTile;
    const std::span sources(action.sources, action.source_count);
    // What the reductions need comes and goes before any tile of this stage takes up room.
    for (const int source : sources) {
      const Wire& wire = graph_.wires[source];
      if (wire.per_row && wire.kind != Wire::kInput) Rows(source);
    }
    std::vector<Use> uses;
    for (const int source : sources) uses.push_back(per_row ? Rows(source) : Elements(source));
    for (int i = 0; i < action.result_count; ++i) {
      const int wire = action.first_result + i;
      uses.push_back(per_row ? vectors_[wire] = New(room) : Destination(wire));
    }
    for (int i = 0; i < profile.temporaries + profile.guarded; ++i) uses.push_back(New(room));
    Emit(kApply, per_row ? row_when_ : kAlways, per_row ? kOnePerRow : kSlab, index,
         std::move(uses));
    pass_->orders.back().counts = StageCounts::Of(action.source_count, action.result_count,
                                                  profile.temporaries, profile.guarded);
    schedule_.masks = std::max(schedule_.masks, profile.masks);
  }

  void Widen(Use to, Use from, NpuOpsDType dtype, int when, ShapeName shape) {
    const Room room = RoomFor(shape);
    const int scratch = pipeline::WideningScratch(dtype);
    std::vector<Use> uses{to, from};
    for (int i = 0; i < scratch; ++i) uses.push_back(New(room));
    if (scratch == pipeline::kMostWideningScratch) {
      int& ramp = ramps_[room == Room::kVector];
      if (ramp < 0) ramp = Constant(kRamp, room == Room::kVector ? room : Room::kTile);
      uses.push_back(ramp);
    }
    if (scratch > 0) schedule_.masks = std::max(schedule_.masks, 1);
    Emit(kWiden, when, shape, dtype, std::move(uses));
  }

  void Move(Use to, Use from, int when, ShapeName shape) {
    Widen(to, from, NPU_OPS_FLOAT32, when, shape);
  }

  static Room RoomFor(ShapeName shape) {
    if (shape == kOnePerLine) return Room::kEighth;
    return shape == kOnePerRow || shape == kOneValue ? Room::kVector : Room::kTile;
  }

  void Spread(Use to, Use from, Spreading spreading, int when, ShapeName shape,
              Arithmetic how = kCopy, Use left = {}) {
    const Use scratch = spreading == kFromValues ? New(Room::kEighth) : to;
    Emit(kSpread, when, shape, spreading + int{how}, {to, from, scratch, how == kCopy ? to : left});
  }

  void SpreadRows(Use to, Use rows, int when, Arithmetic how = kCopy, Use left = {}) {
    const bool is_line = form_.orientation == Orientation::kAcross;
    Spread(to, rows, is_line ? kFromLine : kFromValues, when,
           form_.has_bands() ? kWholeSlab : kWholeSlabAsLine, how, left);
  }

  // The input's own elements as floats, which may be its slot.
  Use Floats(int input, int when) {
    const Access& access = form_.inputs[input];
    const int slot = Copy(input, when);
    if (access.dtype == NPU_OPS_FLOAT32) return slot;
    const int wide = New(RoomFor(access.shape));
    Widen(wide, slot, access.dtype, when, access.shape);
    return wide;
  }

  void Load(int to, int input) {
    const Access& access = form_.inputs[input];
    if (access.shape == kSlab) return Widen(to, Copy(input, kAlways), access.dtype, kAlways, kSlab);
    SpreadInput(to, Floats(input, kAlways), input);
  }

  void SpreadInput(Use to, Use own, int input, Arithmetic how = kCopy, Use left = {}) {
    const ShapeName shape = form_.inputs[input].shape;
    Spread(to, own, shape == kOneLine ? kFromLine : kFromValues, kAlways,
           shape == kOneValue ? kWholeSlabAsLine : kWholeSlab, how, left);
  }

  // A broadcast input as floats, without spreading it.
  Use OwnElements(int input) {
    const Access& access = form_.inputs[input];
    if (!policy_.holds_inputs || !form_.IsSteady(access)) {
      if (own_[input].value < 0) own_[input] = Floats(input, kAlways);
      return own_[input];
    }
    if (own_for_run_[input].value < 0) {
      PassOrders* const pass = std::exchange(pass_, &steady_.emplace_back(kFirstBand));
      own_for_run_[input] = New(Room::kFolded);
      Widen(own_for_run_[input], Copy(input, kAlways), access.dtype, kAlways, access.shape);
      pass_ = pass;
    }
    return own_for_run_[input];
  }

  Use Input(int input) {
    const Access& access = form_.inputs[input];
    if (policy_.holds_inputs && form_.IsSteady(access)) {
      PassOrders* const pass = std::exchange(pass_, &steady_.emplace_back(kFirstBand));
      lasting_[input] = New(has_pieces_ ? Room::kKept : Room::kTile);
      Load(lasting_[input].value, input);
      pass_ = pass;
      return lasting_[input];
    }
    if (access.shape == kSlab && access.dtype == NPU_OPS_FLOAT32 && !keep_[input]) {
      return tiles_[input] = Copy(input, kAlways);
    }
    Load(Destination(input), input);
    return tiles_[input];
  }

  Use RowInput(int input) {
    const Access& access = form_.inputs[input];
    if (!access.is_tensor) return Constant(kFill, Room::kVector, input);
    if (access.shape == kOnePerRow && !has_pieces_) return Floats(input, kAlways);
    const int rows = New(Room::kVector);
    if (access.shape == kOnePerRow) {
      Widen(rows, Copy(input, row_when_), access.dtype, row_when_, kOnePerRow);
    } else {
      Spread(rows, Floats(input, row_when_), kFromValues, row_when_, kWholeBand);
    }
    return rows;
  }

  // To a value for each line, to one line, or to one value.
  void Fold(Use to, int how, Use from, ShapeName result) {
    if (result == kOneLine) {
      return Emit(kReduceAcross, kAlways, kSlab, how, {to, from, New(Room::kTile)});
    }
    const bool is_twice = result == kOneValue && form_.orientation != Orientation::kOneRow;
    const Use lines = is_twice ? New(Room::kEighth) : to;
    Emit(kReduceAlong, kAlways, kSlab, how, {lines, from, New(Room::kEighth)});
    if (is_twice) Emit(kReduceAlong, kAlways, kOnePerLine, how, {to, lines, New(Room::kEighth)});
  }

  void ReduceSlab(Use to, int how, Use from) {
    const bool is_line = form_.orientation == Orientation::kAcross;
    Fold(to, how, from, is_line ? kOneLine : form_.has_bands() ? kOnePerLine : kOneValue);
  }

  void Join(Use to, int how, Use lines, int when, ShapeName shape) {
    Emit(kReduceAcross, when, shape, how, {to, lines, New(Room::kStash)});
  }

  // A reduction, or a group of them: each one's result, and a line of it for each piece or part.
  // A result may be the first of its lines.
  struct Joining {
    std::vector<Use> results, lines;
    int when;
    ShapeName shape;
  };

  void JoinAll(const Wire& wire, const Joining& joining) {
    if (wire.kind == Wire::kRunningExponentials) return JoinExponentials(joining);
    if (wire.kind == Wire::kRunningDeviations) return JoinDeviations(joining);
    Join(joining.results[0], wire.argument, joining.lines[0], joining.when, joining.shape);
  }

  // A maximum that is infinite counts as the largest number, which gives the same sum as a shift of
  // 0 does: 0 or infinity.
  void JoinExponentials(const Joining& joining) {
    const auto& [results, lines, when, shape] = joining;
    const int weights = New(Room::kStash), shift = New(Room::kVector);
    Emit(kClamp, when, shape, 0, {weights, lines[0]});
    Join(results[0], kMax, lines[0], when, shape);
    Emit(kClamp, when, kOnePerRow, 0, {shift, results[0]});
    Spread(weights, shift, kFromLine, when, shape, kMinus, weights);
    Emit(kExponential, when, shape, 0, {weights});
    Emit(kCombine, when, shape, kTimes, {weights, weights, lines[1]});
    Join(results[1], kSum, weights, when, shape);
  }

  // Chan's formula: each line adds its count times the square of its mean's deviation.
  void JoinDeviations(const Joining& joining) {
    const auto& [results, lines, when, shape] = joining;
    const int terms = New(Room::kStash), count = New(Room::kVector), mean = New(Room::kVector);
    Emit(kCombine, when, shape, kOver, {terms, lines[0], lines[2]});
    Join(results[0], kSum, lines[0], when, shape);
    Join(count, kSum, lines[2], when, shape);
    Emit(kCombine, when, kOnePerRow, kOver, {mean, results[0], count});
    Spread(terms, mean, kFromLine, when, shape, kMinus, terms);
    Emit(kCombine, when, shape, kTimes, {terms, terms, terms});
    Emit(kCombine, when, shape, kTimes, {terms, terms, lines[2]});
    Emit(kCombine, when, shape, kPlus, {terms, terms, lines[1]});
    Join(results[1], kSum, terms, when, shape);
    Move(results[2], count, when, kOnePerRow);
  }

  std::vector<int> GroupOf(int number) const {
    const std::vector<int>& group = graph_.wires[number].group;
    return group.empty() ? std::vector{number} : group;
  }

  // `lines` get this piece's own reductions.
  void ReducePiece(const Wire& wire, Use source, const std::vector<Use>& lines) {
    if (wire.group.empty()) return ReduceSlab(lines[0], wire.argument, source);
    const int centre = New(Room::kVector), terms = New(Room::kTile);
    if (wire.kind == Wire::kRunningExponentials) {
      ReduceSlab(lines[0], kMax, source);
      Emit(kClamp, kAlways, kOnePerRow, 0, {centre, lines[0]});
      SpreadRows(terms, centre, kAlways, kMinus, source);
      Emit(kExponential, kAlways, kSlab, 0, {terms});
    } else {
      ReduceSlab(lines[0], kSum, source);
      Emit(kCount, kAlways, kOnePerRow, kOfPiece, {lines[2]});
      Emit(kCombine, kAlways, kOnePerRow, kOver, {centre, lines[0], lines[2]});
      SpreadRows(terms, centre, kAlways, kMinus, source);
      Emit(kCombine, kAlways, kSlab, kTimes, {terms, terms, terms});
    }
    ReduceSlab(lines[1], kSum, terms);
  }

  // Each piece leaves a line in a stash, whose first line ends up with the reduction of them all.
  void ReducePieces(int number) {
    const Wire& wire = graph_.wires[number];
    if (vectors_[number].value < 0) {
      std::vector<Use> stashes, lines;
      for (const int each : GroupOf(number)) {
        stashes.push_back(vectors_[each] = New(Room::kStash));
        lines.emplace_back(stashes.back()).next_line = true;
      }
      ReducePiece(wire, Elements(wire.sources[0]), lines);
      JoinAll(wire, {stashes, stashes, kStashCloses, kStash});
    }
    if (!in_parts_) return;
    Use line = Copy(problem_.partials_out(), kLastPiece);
    line.reduction = graph_.NumberOf(number) - graph_.ReductionsBefore(index_);
    Move(line, vectors_[number], kLastPiece, kOnePerRow);
  }

  void JoinParts(int number) {
    Joining joining{{}, {}, kFirstPiece, kParts};
    for (const int each : GroupOf(number)) {
      joining.results.push_back(vectors_[each] = New(Room::kVector));
      joining.lines.emplace_back(Copy(problem_.partials_in(), kFirstPiece)).reduction =
          graph_.NumberOf(each);
    }
    JoinAll(graph_.wires[number], joining);
  }

  void Narrow(int output, Use from, int when) {
    const Access& access = form_.outputs[output];
    const ShapeName shape = access.per_row ? kOnePerRow : access.shape;
    std::vector<Use> uses{Copy(problem_.output_transfer(output), when), from};
    if (uses[0].value == from.value) return;
    if (pipeline::NarrowingScratch(access.dtype) > 0) uses.push_back(New(RoomFor(shape)));
    Emit(kNarrow, when, shape, access.dtype, std::move(uses));
  }

  void StoreRows(const Action& store) {
    Narrow(store.output, Rows(store.sources[0]), has_pieces_ ? kLastPiece | kFirstPart : kAlways);
  }

  void StoreElements(const Action& store) {
    const Access& access = form_.outputs[store.output];
    const int transfer = problem_.output_transfer(store.output);
    const bool is_held = policy_.holds_sums && form_.IsSteady(access);
    Use terms = Elements(store.sources[0]);
    if (access.shape != kSlab) {
      const int folded = is_held ? New(RoomFor(access.shape)) : Slot(transfer);
      Fold(folded, kSum, terms, access.shape);
      terms = folded;
    }
    if (!is_held) return Narrow(store.output, terms, kAlways);
    const int total = New(access.shape == kSlab ? Room::kKept : Room::kFolded);
    Move(total, terms, kFirstBand, access.shape);
    Emit(kCombine, kLaterBand, access.shape, kPlus, {total, total, terms});
    PassOrders* const pass = std::exchange(pass_, &flushes_.emplace_back(kLastBand));
    Narrow(store.output, total, kAlways);
    pass_ = pass;
  }

  const Problem& problem_;
  const Form& form_;
  const Policy& policy_;
  const Graph& graph_;
  const Wires keep_;
  const bool has_pieces_, in_parts_;
  const int first_piece_;

  Schedule schedule_;
  PassOrders opening_{kCoreStarts, true};
  std::vector<PassOrders> steady_, passes_, flushes_;
  PassOrders* pass_ = nullptr;
  int index_ = 0;     // of the pass at hand
  int row_when_ = 0;  // for the commands on values that are per row
  // For each wire: its tile in this pass, its tile for all later passes, and its value for each
  // row.
  std::array<Use, kMostWires> tiles_, lasting_, vectors_;
  // For each input that is broadcast: its own elements in this pass, and for a whole run.
  std::array<Use, kMostWires> own_, own_for_run_;
  Wires kept_;
  int positions_ = -1, ramps_[2] = {-1, -1};
};

}  // namespace

int Schedule::words() const {
  int words = 0;
  for (const PassOrders& pass : passes) {
    words += Pass::kHeader;
    for (const Order& order : pass.orders) words += order.words();
  }
  return words;
}

std::vector<Schedule> Schedules(const Problem& problem, const Form& form, const Policy& policy) {
  const Graph graph(problem, form, policy);
  if (policy.takes_stages_apart && !graph.took_a_stage_apart) return {};
  const auto write = [&](const Wires& keep, int begin, int end) {
    Writer writer(problem, form, policy, graph, keep);
    for (int pass = begin; pass < end; ++pass) writer.AddPass(pass);
    return std::pair(writer.Finish(), writer.reused);
  };
  const auto worth_keeping = [&](Keeping keeping) {
    if (keeping == Keeping::kNothing) return Wires();
    return write(graph.Keepable(keeping), 0, graph.passes).second;
  };
  const Wires keep = worth_keeping(policy.keeping);
  if (policy.keeping != Keeping::kNothing &&
      keep == worth_keeping(Keeping(int(policy.keeping) - 1))) {
    return {};
  }

  const Kernel& kernel = problem.kernel();
  const int room = ProgramRoom(kernel.outputs, kernel.actions.size(), kernel.wires);
  const int together = policy.pieces == Pieces::kInParts ? 1 : graph.passes;
  std::vector<Schedule> steps;
  for (int pass = 0; pass < graph.passes; pass += together) {
    steps.push_back(write(keep, pass, pass + together).first);
    if (steps.back().words() > room) return {};
    ShareBuffers(problem, steps.back());
  }
  return steps;
}

}  // namespace npu_ops::planner::rows
