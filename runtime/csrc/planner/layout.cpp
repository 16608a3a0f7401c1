#include "planner/layout.h"

#include <algorithm>
#include <limits>

#include "npu_ops/pipeline/convert.h"
#include "npu_ops/pipeline/tables.h"
#include "planner/profile.h"

namespace npu_ops::planner {
namespace {

using namespace pipeline;

// Below this, starting an instruction would take longer than running it.
constexpr int32_t kShortestChunk = 256;
constexpr int32_t kLongestChunk = 128 * kRepeatLanes;

void CutTiles(const Launch& launch, const Choice& choice, Tiling& tiling) {
  int loop_of[kMaxAxes];
  tiling.rank = launch.rank;
  for (int loop = 0; loop < launch.rank; ++loop) {
    tiling.cuts[loop] = choice.cuts[choice.loops[loop]];
    loop_of[choice.loops[loop]] = loop;
  }
  tiling.lanes = 1;
  for (int axis = 0; axis < launch.rank; ++axis) {
    if (choice.cuts[axis].extent == 1) continue;
    tiling.tile_axes[tiling.tile_rank++] = {loop_of[axis], tiling.lanes, kNone};
    tiling.lanes *= choice.cuts[axis].extent;
  }
}

void SetStrides(const Operand& operand, const Choice& choice, const Tiling& tiling,
                Stream& stream) {
  stream.dtype = operand.dtype;
  stream.element_bytes = ElementSize(operand.dtype);
  stream.run = 1;
  bool moved = false;
  for (int loop = 0; loop < tiling.rank; ++loop) {
    stream.strides[loop] = operand.strides[choice.loops[loop]] * stream.element_bytes;
    moved = moved || (stream.strides[loop] != 0 && tiling.cuts[loop].count > 1);
    if (!moved) stream.run *= tiling.cuts[loop].count;
  }
}

// A group is the longest run of any output. Every shorter run divides it, and stays in one part.
void ShareTiles(const Choice& choice, int cores, Layout& layout) {
  Tiling& tiling = layout.tiling;
  int64_t tiles = 1;
  for (int loop = 0; loop < tiling.rank; ++loop) tiles *= tiling.cuts[loop].count;
  tiling.group_tiles = tiling.grain = 1;
  for (const Stream& output : tiling.outputs) {
    tiling.group_tiles = std::max(tiling.group_tiles, output.run);
  }
  for (const Stream& output : tiling.outputs) {
    if (output.run < tiling.group_tiles) tiling.grain = std::max(tiling.grain, output.run);
  }
  tiling.groups = tiles / tiling.group_tiles;
  tiling.parts = std::min(choice.parts, tiling.group_tiles / tiling.grain);
  layout.blocks = std::min<int64_t>(cores, tiling.groups * tiling.parts);
}

// Terms that do not meet in one run go to separate partial sums. Returns how many.
int64_t PlacePartials(const Launch& launch, const Operand& output, const Choice& choice,
                      const Tiling& tiling, Stream& stream) {
  int64_t partials = stream.run == tiling.group_tiles ? tiling.parts : 1;
  const bool parted = partials > 1;
  int64_t partial_strides[kMaxAxes] = {};
  int64_t tiles = 1;
  for (int loop = 0; loop < tiling.rank; ++loop) {
    const Cut& cut = tiling.cuts[loop];
    tiles *= cut.count;
    if (stream.strides[loop] != 0 || cut.size == 1) continue;
    stream.summed |= 1u << loop;
    if (tiles <= stream.run) continue;
    partial_strides[loop] = partials;
    partials *= cut.count;
  }
  if (partials == 1) return 1;
  int64_t size;
  SetStrides(Densely(launch, output, size), choice, tiling, stream);
  for (int loop = 0; loop < tiling.rank; ++loop) {
    stream.strides[loop] += partial_strides[loop] * size * sizeof(float);
  }
  if (parted) stream.part_stride = size * sizeof(float);
  return partials;
}

// Decides the copies, which decide where each element lies in the slot. Returns false if the slot
// could not fit. An input's row takes in gaps that are no longer than a row's padding would be.
bool Stage(const Chip& chip, const Tiling& tiling, bool is_input, Stream& stream) {
  const auto cut = [&](int k) -> const Cut& { return tiling.cuts[tiling.tile_axes[k].axis]; };
  const auto stride = [&](int k) { return stream.strides[tiling.tile_axes[k].axis]; };
  int moving = 0;
  for (int k = 0; k < tiling.tile_rank; ++k) {
    if (stride(k) == 0 || SumsAlong(tiling, stream, k)) continue;
    int at = moving++;
    for (; at > 0 && stride(stream.order[at - 1]) > stride(k); --at) {
      stream.order[at] = stream.order[at - 1];
    }
    stream.order[at] = k;
  }
  stream.moving_axes = moving;
  const auto continues = [&](int i) {
    const int before = stream.order[i - 1];
    return cut(before).count == 1 && stride(stream.order[i]) == stride(before) * cut(before).size;
  };
  const auto padded = [](int64_t bytes) { return CeilDiv(bytes, kBlockBytes) * kBlockBytes; };

  int i = 0;
  int64_t span = stream.element_bytes;
  for (; i < moving && span <= chip.buffer_bytes; ++i) {
    const int k = stream.order[i];
    const bool dense = i == 0 ? stride(k) == span : continues(i);
    if (!dense && !(is_input && stride(k) <= padded(span))) break;
    stream.pitch[k] = stride(k) / stream.element_bytes;
    span += (cut(k).extent - 1) * stride(k);
  }
  stream.row_axes = stream.copy_axes = i;
  const int64_t gap = i < moving ? stride(stream.order[i]) - span : 0;
  bool as_rows = gap >= 0 && gap + span <= std::numeric_limits<uint32_t>::max();
  for (int64_t pitch = padded(span); i < moving && span <= chip.buffer_bytes; ++i) {
    const int k = stream.order[i];
    as_rows = as_rows && (i == stream.row_axes || continues(i));
    if (as_rows) stream.copy_axes = i + 1;
    stream.pitch[k] = pitch / stream.element_bytes;
    span += (cut(k).extent - 1) * pitch;
    pitch *= cut(k).extent;
  }
  if (span > chip.buffer_bytes) return false;
  stream.staged = span / stream.element_bytes;
  stream.slot_bytes = RoundUp(stream.staged, kRepeatLanes) * stream.element_bytes;
  return true;
}

// Hands out the work buffer: first what scales with the tile, then chunks of what remains.
class WorkBuffer {
 public:
  WorkBuffer(const Profile& profile, Tiling& tiling)
      : tiling_(tiling), scratch_(profile.temporaries), masks_(profile.masks) {
    tiling.temporary_count = scratch_;
    tiling.mask_count = masks_;
  }

  void AddInput(Stream& input) {
    input.table = kNone;
    if (input.route == Route::kScalar) return AddChunk(input.values);
    bool in_order = true;
    for (int k = 0; k < tiling_.tile_rank; ++k) {
      in_order = in_order && input.pitch[k] == tiling_.tile_axes[k].pitch;
    }
    const int widening = WideningScratch(input.dtype);
    Need(widening, widening > 0, widening == 4);
    AddStream(input, !in_order || input.run > 1, tiling_.in_bytes);
    if (in_order) return;
    input.table = AddTable(tiling_.lanes);
    if (input.dtype != NPU_OPS_FLOAT32) NeedSpare(input.staged);
  }

  void AddOutput(Stream& output) {
    output.table = output.fold_table = output.addend = output.carry = kNone;
    output.kept = output.terms = 1;
    bool in_order = true, folds_in_order = true;
    for (int k = 0; k < tiling_.tile_rank; ++k) {
      TileAxis& axis = tiling_.tile_axes[k];
      const Cut& cut = tiling_.cuts[axis.axis];
      if (SumsAlong(tiling_, output, k)) {
        output.terms *= cut.extent;
        if (cut.size % cut.extent != 0 && axis.mask == kNone) AddShortTileMask(axis);
        continue;
      }
      in_order = in_order && output.pitch[k] == output.kept;
      folds_in_order = folds_in_order && output.terms == 1;
      output.kept *= cut.extent;
    }
    AddStream(output, !in_order || output.summed != 0, tiling_.out_bytes);
    if (!in_order) output.table = AddTable(output.staged);
    if (!folds_in_order) {
      output.fold_table = AddTable(tiling_.lanes);
      NeedSpare(tiling_.lanes);
    }
    if (output.element_bytes == 1) Need(1, false, false);
    if (output.terms > 1) Need(1, false, true);
    if (output.run > 1) AddChunk(output.addend);
    if (output.run > kLongestPlainRun) {
      output.carry = AddFloats(tiling_.lanes);
      Need(1, true, false);
    }
  }

  // Returns whether everything fits.
  bool Finish(const Chip& chip) {
    tiling_.spare = AddFloats(tiling_.spare_lanes);
    tiling_.ramp = kNone;
    if (ramp_) AddChunk(tiling_.ramp);
    tiling_.in_bytes = std::max(tiling_.in_bytes, kBlockBytes);
    const int32_t lanes = RoundUp(tiling_.lanes, kRepeatLanes);
    const int32_t left = chip.buffer_bytes - 2 * (tiling_.in_bytes + tiling_.out_bytes) - used_ -
                         masks_ * (MaskBytes(1) + kBlockBytes);
    const int32_t bits_per_lane = std::max(1, 32 * (chunk_count_ + scratch_) + masks_);
    const int32_t room = std::min(8 * left / bits_per_lane, kLongestChunk);
    if (room < std::min(lanes, kShortestChunk)) return false;
    const int32_t chunks = room >= lanes ? 1 : CeilDiv(lanes, room / chunk_unit_ * chunk_unit_);
    tiling_.chunk = chunks == 1 ? lanes : RoundUp(CeilDiv(lanes, chunks), chunk_unit_);

    for (int i = 0; i < chunk_count_; ++i) *chunks_[i] = AddFloats(tiling_.chunk);
    tiling_.scratch = AddFloats(scratch_ * tiling_.chunk);
    tiling_.masks = used_;
    tiling_.work_bytes = std::max(used_ + masks_ * MaskBytes(tiling_.chunk), kBlockBytes);
    return true;
  }

 private:
  // Longer sums across tiles carry their rounding errors along.
  static constexpr int kLongestPlainRun = 4;

  void AddStream(Stream& stream, bool held, int32_t& queue_bytes) {
    stream.slot = queue_bytes;
    queue_bytes += stream.slot_bytes;
    if (held) {
      stream.route = Route::kHeld;
      stream.values = AddFloats(tiling_.lanes);
    } else if (stream.dtype != NPU_OPS_FLOAT32) {
      stream.route = Route::kCast;
      AddChunk(stream.values);
    }
  }

  int32_t AddFloats(int32_t count) {
    const int32_t offset = used_;
    used_ += 4 * RoundUp(count, kRepeatLanes);
    return offset;
  }

  int32_t AddTable(int32_t count) {
    Need(kTableScratch, false, true);
    return AddFloats(count);
  }

  void AddShortTileMask(TileAxis& axis) {
    Need(kTableScratch, false, true);
    axis.mask = AddFloats(MaskBytes(tiling_.lanes) / 4);
    chunk_unit_ = 8 * kBlockBytes;  // so that each chunk's bits start on a block
  }

  void AddChunk(int32_t& offset) { chunks_[chunk_count_++] = &offset; }

  void Need(int scratch, bool mask, bool ramp) {
    scratch_ = std::max(scratch_, scratch);
    masks_ = std::max<int>(masks_, mask);
    ramp_ = ramp_ || ramp;
  }

  void NeedSpare(int32_t count) {
    tiling_.spare_lanes = std::max(tiling_.spare_lanes, RoundUp(count, kRepeatLanes));
  }

  Tiling& tiling_;
  int scratch_, masks_;
  bool ramp_ = false;
  int32_t used_ = 0, chunk_unit_ = kRepeatLanes;
  int32_t* chunks_[NPU_OPS_MAX_INPUTS + NPU_OPS_MAX_OUTPUTS + 1];
  int chunk_count_ = 0;
};

}  // namespace

bool IsSummed(const Launch& launch, const Operand& output) {
  for (int axis = 0; output.is_tensor() && axis < launch.rank; ++axis) {
    if (output.strides[axis] == 0 && launch.sizes[axis] > 1) return true;
  }
  return false;
}

Operand Densely(const Launch& launch, const Operand& output, int64_t& size) {
  Operand dense = output;
  dense.dtype = NPU_OPS_FLOAT32;
  size = 1;
  for (int axis = 0; axis < launch.rank; ++axis) {
    if (output.strides[axis] == 0) continue;
    dense.strides[axis] = size;
    size *= launch.sizes[axis];
  }
  return dense;
}

std::optional<Layout> Lay(const Launch& launch, const Choice& choice, const Chip& chip) {
  std::optional<Layout> layout(std::in_place);
  Tiling& tiling = layout->tiling;
  tiling.format = launch.result_type;
  CutTiles(launch, choice, tiling);
  if (tiling.lanes > chip.buffer_bytes / 4) return std::nullopt;
  for (int i = 0; i < launch.outputs.size(); ++i) {
    if (launch.outputs[i].present())
      SetStrides(launch.outputs[i], choice, tiling, tiling.outputs[i]);
  }
  ShareTiles(choice, chip.cores, *layout);

  WorkBuffer work(ProfileOf(launch), tiling);
  for (int i = 0; i < launch.inputs.size(); ++i) {
    const Operand& input = launch.inputs[i];
    Stream& stream = tiling.inputs[i];
    if (!input.present()) continue;
    stream.route = input.is_tensor() ? Route::kDirect : Route::kScalar;
    if (input.is_tensor()) {
      SetStrides(input, choice, tiling, stream);
      if (!Stage(chip, tiling, true, stream)) return std::nullopt;
    }
    work.AddInput(stream);
  }
  for (int i = 0; i < launch.outputs.size(); ++i) {
    Stream& stream = tiling.outputs[i];
    if (!launch.outputs[i].present()) continue;
    stream.route = Route::kDirect;
    layout->partials[i] = PlacePartials(launch, launch.outputs[i], choice, tiling, stream);
    if (!Stage(chip, tiling, false, stream)) return std::nullopt;
    work.AddOutput(stream);
  }
  if (!work.Finish(chip)) return std::nullopt;
  return layout;
}

}  // namespace npu_ops::planner
