#include "planner/rows/layout.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "npu_ops/pipeline/rows/reduce.h"

namespace npu_ops::planner::rows {
namespace {

using pipeline::kBlockBytes, pipeline::kBlockLanes, pipeline::kRepeatLanes, pipeline::kStaggerBytes,
    pipeline::RoundUp, pipeline::TemporaryPitch;

// A stash has this many lines if they are short, so that closing it costs each piece little.
constexpr int32_t kStashLines = 32, kStashLanes = 1024;
constexpr int kMostCopiedLines = 4095, kGuardMasks = 2;

// `count` pieces that differ by at most one.
pipeline::Cut Deal(int64_t size, int64_t count) {
  const int32_t narrow = size / count;
  return {size, count, size % count, narrow + (size % count != 0), narrow};
}

// Where everything is in UB. Each buffer has room to start 256 bytes late.
class Division {
 public:
  Division(const Design& design, const Schedule& schedule) : design_(design), schedule_(schedule) {
    const Form& form = design.form;
    const Cutting& cutting = design.cutting;
    const int32_t lines = cutting.extents[form.line_loop()];
    const int32_t repeats = CeilDiv(cutting.pitch, kRepeatLanes);
    const bool across = form.orientation == Orientation::kAcross;
    pieces = CeilDiv(design.Turns(kInner) * design.Turns(kOuter), cutting.parts);
    row_pitch = across ? cutting.pitch : RoundUp(cutting.extents[kBand], kBlockLanes);
    // With as many lines as it closes times, a stash keeps a long sum accurate.
    stash_lines = std::min<int64_t>(
        pieces,
        std::max<int64_t>(std::sqrt(pieces) + 2, std::min(kStashLines, kStashLanes / row_pitch)));
    tile_ = RoundUp(LinesOfRoom(lines, cutting.pitch) * cutting.pitch, kRepeatLanes);
    folded_pitch = RoundUp(across ? lines : std::max(lines, cutting.pitch), kRepeatLanes);

    const int32_t joined = std::max<int64_t>(stash_lines, cutting.parts);
    const int32_t stash = LinesOfRoom(joined, row_pitch) * row_pitch + kRepeatLanes;
    const auto round = [&](int32_t pitch) {
      return RoundUp(LinesOfRoom(lines, pitch) * pitch, kRepeatLanes);
    };
    // A short last piece leaves shorter lines, which may then count as short.
    const auto longest = [&](int32_t pitch) {
      return std::max(round(pitch), round(std::min(pitch, kRepeatLanes / 2)));
    };
    const int32_t eighth = longest(repeats * kBlockLanes) + longest(RoundUp(repeats, kBlockLanes));
    SetRoom(Room::kTile, TemporaryPitch(tile_));
    SetRoom(Room::kVector, TemporaryPitch(RoundUp(row_pitch, kRepeatLanes)));
    SetRoom(Room::kEighth, TemporaryPitch(eighth));
    SetRoom(Room::kStash, TemporaryPitch(RoundUp(stash, kRepeatLanes)));
    SetRoom(Room::kKept, pieces * TemporaryPitch(tile_));
    SetRoom(Room::kFolded, CeilDiv(4 * pieces * folded_pitch + kStaggerBytes, 512) * 512);
    kept_pitch = schedule.buffers[int(Room::kKept)] > 0 ? TemporaryPitch(tile_) / 4 : 0;
    if (schedule.buffers[int(Room::kFolded)] == 0) folded_pitch = 0;
    masks = work_bytes;
    mask_bytes = MaskBytes(tile_);
    work_bytes += RoundUp((schedule.masks + kGuardMasks) * mask_bytes, 2 * kStaggerBytes);
    in_bytes = PlaceSlots(0, design.problem.partials_in());
    out_bytes = PlaceSlots(design.problem.output_transfer(0), design.problem.partials_out());
  }

  int64_t Bytes() const { return 2 * (in_bytes + out_bytes) + work_bytes; }

  int64_t OffsetOf(const Value& value) const {
    if (value.room == Room::kSlot) return slots_[value.buffer];
    return starts_[int(value.room)] + value.buffer * sizes_[int(value.room)];
  }

  int64_t pieces, in_bytes, out_bytes, work_bytes = 0, masks;
  int32_t row_pitch, stash_lines, kept_pitch, folded_pitch, mask_bytes;

 private:
  void SetRoom(Room room, int64_t bytes) {
    starts_[int(room)] = work_bytes;
    sizes_[int(room)] = bytes;
    work_bytes += bytes * schedule_.buffers[int(room)];
  }

  int64_t SlotBytes(int transfer) const {
    const Problem& problem = design_.problem;
    if (transfer == problem.partials_in()) {
      return 4 * (schedule_.reductions_in * design_.cutting.parts * row_pitch + kRepeatLanes);
    }
    if (transfer == problem.partials_out()) {
      return 4 * (schedule_.reductions_out * row_pitch + kRepeatLanes);
    }
    const Access& access = transfer < problem.partials_in()
                               ? design_.form.inputs[transfer]
                               : design_.form.outputs[transfer - problem.output_transfer(0)];
    const int32_t lanes = access.shape == kSlab      ? tile_
                          : access.shape == kOneLine ? design_.cutting.pitch
                          : access.shape == kOnePerLine
                              ? design_.cutting.extents[design_.form.line_loop()]
                          : access.shape == kOnePerRow ? row_pitch
                                                       : 1;
    return RoundUp(lanes, kRepeatLanes) * ElementSize(access.dtype);
  }

  // Transfers that never meet in a pass share their room. Returns the buffer's size.
  int64_t PlaceSlots(int first, int last) {
    int64_t ends[32] = {}, size = 2 * kStaggerBytes;
    for (int transfer = first; transfer <= last; ++transfer) {
      uint32_t meets = 0;
      for (const PassOrders& pass : schedule_.passes) {
        if (pipeline::Has(pass.copies, transfer)) meets |= pass.copies;
      }
      if (meets == 0) continue;
      for (const int other : pipeline::Members{meets}) {
        slots_[transfer] = std::max(slots_[transfer], ends[other]);
      }
      ends[transfer] = slots_[transfer] + CeilDiv(SlotBytes(transfer) + kStaggerBytes, 512) * 512;
      size = std::max(size, ends[transfer]);
    }
    return size;
  }

  const Design& design_;
  const Schedule& schedule_;
  int32_t tile_;
  int64_t starts_[kWorkRooms], sizes_[kWorkRooms], slots_[32] = {};
};

// For each value, whether it starts 256 bytes late.
std::vector<bool> StaggerValues(const Problem& problem, const Schedule& schedule) {
  std::vector<int> values;  // by their numbers in the pairs
  std::vector<Clash> clashes;
  const auto add = [&](const Use& a, const Use& b, int weight) {
    const auto number = [&](int value) -> int {
      if (std::ranges::count(values, value) == 0) values.push_back(value);
      return std::ranges::find(values, value) - values.begin();
    };
    const Clash clash{number(a.value), number(b.value), weight};
    if (clash.a != clash.b && std::max(clash.a, clash.b) < 64) clashes.push_back(clash);
  };
  for (const PassOrders& pass : schedule.passes) {
    for (const Order& order : pass.orders) {
      const bool combines_line =
          order.code == kSpread && order.argument != kCopy && order.argument < kFromValues;
      if (combines_line) add(order.uses[1], order.uses[3], 1);
      if (order.shape != kSlab && order.shape != kOneLine) continue;
      if (order.code == kCombine) add(order.uses[1], order.uses[2], 1);
      if (order.code != kApply) continue;
      const int operands = order.counts.Inputs() + order.counts.Outputs();
      const auto use = [&](int tensor) {
        return order.uses[tensor < kFirstTemporary ? tensor : tensor - kFirstTemporary + operands];
      };
      for (const Clash& clash : *problem.profiles[order.argument].clashes) {
        add(use(clash.a), use(clash.b), clash.weight);
      }
    }
  }
  const uint64_t late = Stagger(clashes);
  std::vector<bool> staggered(schedule.values.size());
  for (size_t i = 0; i < std::min<size_t>(values.size(), 64); ++i)
    staggered[values[i]] = late >> i & 1;
  return staggered;
}

Header HeaderOf(const Design& design, const Schedule& schedule, const Division& division) {
  const Form& form = design.form;
  const Cutting& cutting = design.cutting;
  Header header = {};
  for (int loop = 0; loop < kAxisLoops; ++loop) header.counts[loop] = design.Turns(loop);
  header.counts[kRun] = cutting.runs;
  header.counts[kPart] = cutting.parts;
  header.runs = Deal(header.counts[kBand], cutting.runs);
  header.parts = Deal(header.counts[kInner] * header.counts[kOuter], cutting.parts);
  header.units = cutting.runs * cutting.parts * header.counts[kSecond] * header.counts[kThird];
  for (int loop = 0; loop < kSlabLoops; ++loop) {
    const int32_t extent = header.extents[loop] = cutting.extents[loop];
    header.last_extents[loop] = form.axes[loop].size - (header.counts[loop] - 1) * extent;
  }
  header.pitch = cutting.pitch;
  header.row_pitch = division.row_pitch;
  header.kept_pitch = division.kept_pitch;
  header.folded_pitch = division.folded_pitch;
  header.stash_lines = division.stash_lines;
  if (design.problem.kernel().has_position) {
    header.lane_step = form.axes[form.width_loop()].position_step;
    header.line_step = form.axes[form.line_loop()].position_step;
    for (const Loop loop : {kInner, kOuter}) {
      header.piece_steps[loop] = form.axes[loop].position_step * cutting.extents[loop];
    }
  }
  header.in_bytes = division.in_bytes;
  header.out_bytes = division.out_bytes;
  header.work_bytes = division.work_bytes;
  header.mask_bytes = division.mask_bytes;
  header.row_length = design.problem.launch.row_length();
  header.words = schedule.words();
  header.masks = division.masks / kBlockBytes;
  header.mask_count = schedule.masks;
  header.width_loop = form.width_loop();
  header.line_loop = form.line_loop();
  header.result_type = design.problem.launch.result_type;
  for (const PassOrders& pass : schedule.passes) {
    for (const Order& order : pass.orders) {
      header.fills_padding |=
          order.code == kApply && design.problem.profiles[order.argument].branches;
    }
  }
  return header;
}

Transfer TransferOf(const Design& design, const Access& access) {
  Transfer transfer = {};
  const int bytes = transfer.element_bytes = ElementSize(access.dtype);
  transfer.shape = access.shape;
  if (access.shape == kSlab && design.form.orientation != Orientation::kOneRow) {
    transfer.line_stride = access.strides[design.form.line_loop()] * bytes;
  }
  int64_t partial_bytes = access.elements * bytes;
  for (int loop = 0; loop < kAxisLoops; ++loop) {
    if (pipeline::Has(access.summed, loop)) {
      transfer.steps[loop == kBand && design.policy.holds_sums ? kRun : loop] = partial_bytes;
      partial_bytes *= design.Partials(access, loop);
    } else {
      const int32_t extent = loop < kSlabLoops ? design.cutting.extents[loop] : 1;
      transfer.steps[loop] = access.strides[loop] * extent * bytes;
    }
  }
  return transfer;
}

// The workspace has a line for each band, reduction and part, in that order.
Transfer ReductionsTransfer(const Design& design, const Schedule& schedule, bool inwards) {
  const int64_t line = 4 * design.cutting.extents[kBand], parts = design.cutting.parts;
  Transfer transfer = {};
  transfer.element_bytes = 4;
  transfer.shape = kParts;
  transfer.lines = inwards ? schedule.reductions_in * parts : schedule.reductions_out;
  transfer.line_stride = inwards ? line : parts * line;
  if (!inwards) {
    transfer.address = schedule.reductions_in * parts * line;
    transfer.steps[kPart] = line;
  }
  int64_t step = design.schedules.back().reductions_in * parts * line;
  for (const Loop loop : {kBand, kSecond, kThird}) {
    transfer.steps[loop] = step;
    step *= design.Turns(loop);
  }
  return transfer;
}

// What is read once, by a launch that L2 cannot hold anyway, would only push out the results.
void BypassL2(const Design& design, Layout& layout) {
  const Launch& launch = design.problem.launch;
  int64_t bytes = 0;
  for (const Operand& input : launch.inputs) bytes += DistinctBytes(launch, input);
  for (const Operand& output : launch.outputs) bytes += DistinctBytes(launch, output);
  for (int i = 0; bytes > design.problem.chip.l2_bytes && i < layout.inputs; ++i) {
    int reads = 0;
    for (const Schedule& schedule : design.schedules) {
      for (const PassOrders& pass : schedule.passes) reads += pipeline::Has(pass.copies, i);
    }
    const Operand& input = launch.inputs[i];
    layout.transfers[i].bypasses_l2 =
        reads == 1 && !design.form.inputs[i].detours &&
        std::count(input.strides, input.strides + launch.rank, 0) == 0;
  }
}

}  // namespace

int64_t Design::Turns(int loop) const {
  return CeilDiv(form.axes[loop].size, loop < kSlabLoops ? cutting.extents[loop] : 1);
}

int64_t Design::Partials(const Access& output, int loop) const {
  if (!pipeline::Has(output.summed, loop)) return 1;
  return loop == kBand && policy.holds_sums ? cutting.runs : Turns(loop);
}

int64_t Design::WorkspaceFloats(const Access& access) const {
  int64_t floats = access.detours ? access.elements : 0;
  for (int loop = 0; loop < kAxisLoops; ++loop) floats *= Partials(access, loop);
  return floats;
}

int64_t Design::ReductionFloats() const {
  return schedules.back().reductions_in * cutting.parts * cutting.extents[kBand] * Turns(kBand) *
         Turns(kSecond) * Turns(kThird);
}

bool Design::Fits() const {
  return std::ranges::all_of(schedules, [&](const Schedule& schedule) {
    return schedule.reductions_in * cutting.parts <= kMostCopiedLines &&
           Division(*this, schedule).Bytes() <= problem.chip.buffer_bytes;
  });
}

Layout Design::Lay(const Schedule& schedule, bool staggers) const {
  const Division division(*this, schedule);
  std::vector<bool> late;
  if (staggers) late = StaggerValues(problem, schedule);
  for (size_t i = late.size(); i < schedule.values.size(); ++i) {
    late.push_back(schedule.values[i].room == Room::kFolded);  // a fair guess: those meet tiles
  }
  const auto offset = [&](int value) -> pipeline::Offset {
    return (division.OffsetOf(schedule.values[value]) + late[value] * kStaggerBytes) / kBlockBytes;
  };
  const auto place = [&](const Use& use) -> Place {
    const Value& value = schedule.values[use.value];
    Base base = use.next_line ? kStashLine : kWork;
    if (value.room == Room::kKept) base = kKept;
    if (value.room == Room::kFolded) base = kFolded;
    if (value.room == Room::kSlot) base = value.buffer <= problem.partials_in() ? kIn : kOut;
    const int64_t lines = use.reduction * (base == kIn ? cutting.parts : 1);
    return base << kOffsetBits | (offset(use.value) + lines * division.row_pitch / kBlockLanes);
  };

  Layout layout;
  layout.header = HeaderOf(*this, schedule, division);
  layout.inputs = form.inputs.size();
  layout.attributes.resize(pipeline::AttributeRoom(NPU_OPS_MAX_ATTRIBUTES));
  layout.blocks = std::min<int64_t>(problem.chip.cores, layout.header.units);
  for (const Access& input : form.inputs) layout.transfers.push_back(TransferOf(*this, input));
  layout.transfers.push_back(ReductionsTransfer(*this, schedule, true));
  for (const Access& output : form.outputs) layout.transfers.push_back(TransferOf(*this, output));
  layout.transfers.push_back(ReductionsTransfer(*this, schedule, false));
  for (int i = 0; i <= problem.partials_out(); ++i) {
    layout.transfers[i].slot = offset(i);
    layout.transfers[i].when = schedule.copied_when[i];
  }
  BypassL2(*this, layout);

  layout.program.resize(layout.header.words);
  uint16_t* words = layout.program.data();
  for (const PassOrders& pass : schedule.passes) {
    uint16_t* const header = std::exchange(words, words + Pass::kHeader);
    for (const Order& order : pass.orders) {
      Command::Write(words, order.when, order.words(), order.code, order.shape, order.argument);
      words += Command::kHeader;
      if (order.code == kApply) *words++ = order.counts.word;
      for (const Use& use : order.uses) *words++ = place(use);
    }
    Pass::Write(header, pass.when, pass.has_one_piece, words - header, pass.copies);
  }
  return layout;
}

}  // namespace npu_ops::planner::rows
