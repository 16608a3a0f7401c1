// How a core's UB is divided, for z = hypot(x, y) with x of [16384, 64] in float16 and y of
// [16384, 1] in float32, in slabs of 128 lines:
//
//   in queue, twice    | x: 8,192 halves | y: 128 floats |
//   out queue, twice   | z: 8,192 floats |
//   work               | y: 8,192 lanes | x: a tile | masks | temporaries, a tile each |
//
// Each operand has a slot in a queue's buffer, which its copies use, and a route from there:
// - z is float32 in lane order, so the compute stage writes its slot: kDirect.
// - x is in lane order too, and is widened a tile at a time: kCast.
// - y has one value for each line, so it is spread over a whole slab of lanes first: kHeld. That
//   passes through 128 blocks of "spare" floats, which borrow the temporaries' space.
//
// The queues and y's lanes take 129 KiB whatever the tile is. Of an A2's 184, that leaves too
// little for x and two temporaries at 32 KiB each, so the slab is computed as two tiles of 4,096
// lanes.
//
// Two tensors that one instruction reads should lie 256 bytes apart, modulo 512, or they share
// banks. The profile says which to start late, or "stagger".
#include "planner/buffers.h"

#include <algorithm>
#include <numeric>

#include "npu_ops/pipeline/convert.h"
#include "npu_ops/pipeline/sums.h"

namespace npu_ops::planner {
namespace {

using namespace pipeline;

// Below this, starting an instruction would take longer than running it.
constexpr int32_t kShortestTile = 256;
constexpr int32_t kLongestTile = 248 * kRepeatLanes;
constexpr int32_t kBankCycle = 2 * kStaggerBytes;
constexpr int32_t kMaskUnit = 8 * kBlockBytes;  // lanes whose bits fill a block

int32_t FloatBytes(int32_t count) { return 4 * RoundUp(count, kRepeatLanes); }

// Hands out one buffer.
struct Space {
  int32_t used = 0;

  Offset Take(int32_t bytes) {
    const int32_t start = RoundUp(used, kStaggerBytes);
    used = start + bytes;
    return start / kBlockBytes;
  }

  Offset Take(int32_t bytes, bool staggered) {
    used = RoundUp(used, kStaggerBytes);
    if ((used % kBankCycle != 0) != staggered) used += kStaggerBytes;
    return Take(bytes);
  }

  // So that what follows keeps its stagger.
  int32_t Size() const { return RoundUp(std::max(used, 1), kBankCycle); }
};

// The period that leaves the least to Gather, along an axis where `repeats(k)`.
template <typename Repeats>
Period ChoosePeriod(const Tiling& tiling, bool is_input, Repeats repeats) {
  Period best{};
  for (int16_t k = 0; k < tiling.slab_rank; ++k) {
    const int32_t seed = std::lcm<int32_t>(tiling.axes[k].pitch, kBlockLanes);
    if (!repeats(k) || seed >= tiling.axes[k].extent * tiling.axes[k].pitch) continue;
    if (k + 1 < tiling.slab_rank) {
      const int32_t pitch = tiling.axes[k + 1].pitch;
      const bool maskable =
          is_input && k == 0 && pitch >= kRepeatLanes && LinesInStep(pitch) * pitch <= kWidestPitch;
      if (pitch % kBlockLanes != 0 && !maskable) continue;
      if (tiling.axes[tiling.slab_rank - 1].pitch % pitch != 0) continue;
    }
    const Period period{uint16_t(seed), k};
    if (SeedLanes(tiling, period) < SeedLanes(tiling, best)) best = period;
  }
  return best;
}

// First takes what scales with the slab, then makes tiles as long as the rest allows.
class Divider {
 public:
  Divider(const Problem& problem, Layout& layout)
      : problem_(problem), layout_(layout), tiling_(layout.tiling), masks_(problem.profile.masks) {}

  void AddInput(int index) {
    pipeline::Placement& input = layout_.operands[index];
    Passage& passage = layout_.passages[index];
    const Staging& staging = passage.staging;
    if (input.route == kScalar) return AddTile(input.values, Staggered(index));
    const int widening = WideningScratch(input.dtype);
    helpers_ = std::max(helpers_, widening);
    masks_ = std::max<int>(masks_, widening > 0);
    ramp_ = ramp_ || widening == kMostWideningScratch;

    const Period period = passage.period =
        ChoosePeriod(tiling_, true, [&](int k) { return staging.pitch[k] == 0; });
    // The slot may already hold the seeds, or one value for each seed of one block.
    const int32_t block = period.seed != 0 && tiling_.axes[period.axis].pitch == 1 ? 8 : 1;
    bool in_order = staging.fields == 1;
    for (int k = 0; k < tiling_.slab_rank; ++k) {
      in_order &= period.seed != 0 && k == period.axis
                      ? SeedExtent(tiling_, period, k) == block
                      : staging.pitch[k] * block == SeedPitch(tiling_, period, k);
    }
    const int32_t seeds = GatheredLanes(tiling_, passage);
    const int32_t source_bytes = 4 * GatherSourceLanes(staging.elements, seeds);
    passage.table = in_order ? kNone : AddTable(seeds);
    const bool moves = !in_order || period.seed != 0;
    if (moves) {
      const int32_t widened = input.dtype == NPU_OPS_FLOAT32 ? 0 : source_bytes;
      const int32_t gathered = period.seed != 0 && (!in_order || block > 1) ? FloatBytes(seeds) : 0;
      NeedSpare(widened + gathered);
    }
    AddRoute(index, moves || layout_.runs[index] > 1, in_,
             !in_order && input.dtype == NPU_OPS_FLOAT32 ? source_bytes : 0, 0);
  }

  void AddOutput(int index) {
    const pipeline::Placement& output = layout_.operands[index];
    Passage& passage = layout_.passages[index];
    Sums& sums = layout_.sums[index - layout_.inputs];
    const auto summed = [&](int k) { return SumsAlong(tiling_, sums.axes, k); };
    passage.period = ChoosePeriod(tiling_, false, summed);
    sums.terms = 1;
    for (int k = 0; k < tiling_.slab_rank; ++k) {
      if (!summed(k)) continue;
      sums.terms *= SeedExtent(tiling_, passage.period, k);
      SlabAxis& axis = tiling_.axes[k];
      if (layout_.cuts[axis.axis].size % axis.extent != 0 && axis.mask == kNone) AddMask(axis);
    }

    // The sums end up dense if they are gathered, and otherwise stay in their lanes.
    bool in_order = passage.staging.fields == 1;
    sums.kept = 1 + (passage.staging.fields - 1) * FieldPitch(tiling_);
    sums.by_blocks = passage.period.seed != 0 && summed(0) && sums.terms == kBlockLanes &&
                     passage.period.axis == 0;
    for (int k = 0; k < tiling_.slab_rank; ++k) {
      if (summed(k)) continue;
      const int32_t pitch = sums.terms > 1 ? sums.kept : tiling_.axes[k].pitch;
      in_order &= passage.staging.pitch[k] == pitch;
      sums.by_blocks = sums.by_blocks && tiling_.axes[k].pitch == pitch * tiling_.axes[1].pitch;
      sums.kept += (tiling_.axes[k].extent - 1) * pitch;
    }
    int32_t source_bytes =
        in_order ? 0 : 4 * GatherSourceLanes(sums.kept, passage.staging.elements);
    passage.table = in_order ? kNone : AddTable(passage.staging.elements);
    helpers_ = std::max(
        helpers_, NarrowingScratch(output.dtype) + (!in_order && output.dtype != NPU_OPS_FLOAT32));
    sums.fold_table = sums.addend = sums.total = sums.carry = kNone;
    if (sums.terms > 1) {
      sums.kept = RoundUp(sums.kept, kBlockLanes);
      const int32_t folded = sums.by_blocks ? tiling_.lanes / kBlockLanes : sums.terms * sums.kept;
      if (!sums.by_blocks) sums.fold_table = AddTable(folded);
      NeedSpare(std::max(FloatBytes(folded), source_bytes));
    }
    if (layout_.runs[index] > 1) AddTile(sums.addend, Staggered(index));
    if (layout_.runs[index] > kBatchSlabs) {
      sums.total = work_.Take(std::max(FloatBytes(sums.kept), source_bytes), Staggered(index));
      sums.carry = work_.Take(FloatBytes(sums.kept), !Staggered(index));
      masks_ = std::max(masks_, 1);
    }
    if (sums.fold_table != kNone) {
      source_bytes = 4 * GatherSourceLanes(tiling_.lanes, sums.terms * sums.kept);
    }
    AddRoute(index, !in_order || sums.axes != 0, out_, 0, source_bytes);
  }

  void AddField(int index) {
    const Field& field = problem_.fields[index];
    layout_.operands[index].route = kField;
    layout_.operands[index].values =
        layout_.operands[field.first].values + field.position * FieldPitch(tiling_) / kBlockLanes;
  }

  bool Finish() {
    Buffers& buffers = layout_.buffers;
    const Profile& profile = problem_.profile;
    buffers.in_bytes = in_.Size();
    buffers.out_bytes = out_.Size();
    buffers.temporary_count = profile.temporaries;
    buffers.mask_count = profile.masks;
    buffers.staggered = profile.staggered_temporaries;
    buffers.ramp = kNone;
    if (ramp_) AddTile(buffers.ramp, false);
    buffers.fills_padding = profile.branches && HasPadding();

    const int32_t room = problem_.chip.buffer_bytes - 2 * (buffers.in_bytes + buffers.out_bytes);
    const int32_t lanes = RoundUp(tiling_.lanes, kRepeatLanes);
    if (work_.used > room) return false;
    for (int32_t tiles = CeilDiv(lanes, kLongestTile);; ++tiles) {
      buffers.tile = tiles == 1 ? lanes : RoundUp(CeilDiv(lanes, tiles), tile_unit_);
      buffers.work_bytes = PlaceTiles(work_);
      if (buffers.work_bytes <= room) return true;
      if (buffers.tile <= kShortestTile) return false;
    }
  }

 private:
  struct Claim {
    Offset* offset;
    bool staggered;
  };

  bool Staggered(int index) const { return Has(problem_.profile.staggered_operands, index); }

  // Whether some lanes of some slab hold no element.
  bool HasPadding() const {
    int32_t elements = 1;
    for (int k = 0; k < tiling_.slab_rank; ++k) elements *= tiling_.axes[k].last;
    return elements != RoundUp(tiling_.lanes, kRepeatLanes);
  }

  void AddRoute(int index, bool held, Space& queue, int32_t slot_bytes, int32_t values_bytes) {
    pipeline::Placement& operand = layout_.operands[index];
    const int32_t staged = held ? layout_.passages[index].staging.elements : tiling_.lanes;
    slot_bytes = std::max(slot_bytes, RoundUp(staged, kRepeatLanes) * operand.element_bytes);
    if (!held && operand.dtype == NPU_OPS_FLOAT32) {
      operand.slot = queue.Take(slot_bytes, Staggered(index));
      return;
    }
    operand.slot = queue.Take(slot_bytes);
    operand.route = held ? kHeld : kCast;
    if (!held) return AddTile(operand.values, Staggered(index));
    // A batch is added to far more often than the compute stage writes it.
    const bool is_batch = index >= layout_.inputs && layout_.runs[index] > 1;
    const int32_t bytes = problem_.fields[index].count * FloatBytes(tiling_.lanes);
    operand.values = work_.Take(std::max(bytes, values_bytes), Staggered(index) != is_batch);
  }

  Offset AddTable(int32_t count) {
    builds_ = true;
    return work_.Take(FloatBytes(count));
  }

  void AddMask(SlabAxis& axis) {
    axis.mask = AddTable(MaskBytes(tiling_.lanes) / 4);
    tile_unit_ = kMaskUnit;
  }

  void AddTile(Offset& offset, bool staggered) { claims_.push_back({&offset, staggered}); }
  void NeedSpare(int32_t bytes) { spare_bytes_ = std::max(spare_bytes_, bytes); }

  // Returns the size of the work buffer.
  int32_t PlaceTiles(Space work) {
    Buffers& buffers = layout_.buffers;
    for (const Claim& claim : claims_) *claim.offset = work.Take(4 * buffers.tile, claim.staggered);
    buffers.masks = work.Take(masks_ * MaskBytes(buffers.tile));
    const int32_t guard_bytes = 4 * buffers.tile + 2 * MaskBytes(buffers.tile);
    buffers.guard = problem_.profile.guarded ? work.Take(guard_bytes) : kNone;
    const int32_t pitch = TemporaryPitch(buffers.tile);
    constexpr int32_t kPieceUnit = 4 * kTablePieces * kMaskUnit;
    const int32_t bytes = std::max({buffers.temporary_count * pitch,
                                    helpers_ * pitch + spare_bytes_, builds_ ? kPieceUnit : 0});
    buffers.temporaries = work.Take(bytes, false);
    tiling_.spare = buffers.temporaries + helpers_ * pitch / kBlockBytes;
    tiling_.table_piece =
        builds_ ? std::min(bytes / kPieceUnit * kMaskUnit, RoundUp(tiling_.lanes, kMaskUnit)) : 0;
    return work.Size();
  }

  const Problem& problem_;
  Layout& layout_;
  Tiling& tiling_;
  Space in_, out_, work_;
  std::vector<Claim> claims_;  // for a tile each
  int helpers_ = 0;  // the temporaries that the pipeline itself uses beside the spare floats
  int masks_;
  int32_t spare_bytes_ = 0, tile_unit_ = kBankCycle / 4;
  bool ramp_ = false, builds_ = false;
};

}  // namespace

bool DivideBuffer(const Problem& problem, Layout& layout) {
  Divider divider(problem, layout);
  for (int i = 0; i < problem.operands(); ++i) {
    if (!problem.operand(i).present() || problem.fields[i].position != 0) continue;
    i < layout.inputs ? divider.AddInput(i) : divider.AddOutput(i);
  }
  for (int i = 0; i < problem.operands(); ++i) {
    if (problem.fields[i].position != 0) divider.AddField(i);
  }
  return divider.Finish();
}

}  // namespace npu_ops::planner
