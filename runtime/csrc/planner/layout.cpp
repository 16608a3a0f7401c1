#include "planner/layout.h"

#include <algorithm>

#include "planner/buffers.h"
#include "planner/staging.h"

namespace npu_ops::planner {
namespace {

using pipeline::Cut, pipeline::Tiling, pipeline::kNone;

// Returns whether a lane's number fits the parameter.
bool CutSlabs(const Problem& problem, const Choice& choice, Layout& layout) {
  const int rank = problem.launch.rank;
  Tiling& tiling = layout.tiling;
  uint16_t loop_of[pipeline::kMaxAxes];
  int outermost = 0;
  tiling.rank = rank;
  for (int loop = 0; loop < rank; ++loop) {
    layout.cuts[loop] = choice.cuts[choice.loops[loop]];
    loop_of[choice.loops[loop]] = loop;
    if (choice.cuts[loop].extent > 1) outermost = loop;
  }
  int64_t lanes = 1;
  for (int axis = 0; axis < rank; ++axis) {
    const int32_t extent = choice.cuts[axis].extent;
    if (extent == 1) continue;
    if (choice.padded && axis == outermost) {
      lanes = pipeline::RoundUp(lanes, pipeline::kBlockBytes / problem.NarrowestBytes());
    }
    const uint16_t last = pipeline::Extent(choice.cuts[axis], choice.cuts[axis].count - 1);
    tiling.axes[tiling.slab_rank++] = {loop_of[axis], uint16_t(extent), last, uint16_t(lanes),
                                       kNone};
    if ((lanes *= extent) > UINT16_MAX) return false;
  }
  tiling.lanes = lanes;
  return true;
}

void SetStrides(const Operand& operand, const Choice& choice, int index, Layout& layout) {
  const int bytes = ElementSize(operand.dtype);
  layout.operands[index].dtype = operand.dtype;
  layout.operands[index].element_bytes = bytes;
  int64_t* strides = layout.StridesOf(index);
  int64_t run = 1;
  int run_axes = 0;
  for (int loop = 0; loop < layout.tiling.rank; ++loop) {
    strides[loop] = operand.strides[choice.loops[loop]] * bytes;
    if (run_axes < loop || (strides[loop] != 0 && layout.cuts[loop].count > 1)) continue;
    run *= layout.cuts[loop].count;
    ++run_axes;
  }
  layout.runs[index] = run;
  layout.passages[index].run_axes = run_axes;
}

// A group is the longest run of any output. Every shorter run divides it, and stays in one part.
void ShareSlabs(const Choice& choice, int cores, Layout& layout) {
  Tiling& tiling = layout.tiling;
  const std::span runs(layout.runs + layout.inputs, layout.outputs);
  int64_t slabs = 1;
  for (int loop = 0; loop < tiling.rank; ++loop) slabs *= layout.cuts[loop].count;
  tiling.group_slabs = std::ranges::max(runs);
  tiling.grain = 1;
  for (const int64_t run : runs) {
    if (run < tiling.group_slabs) tiling.grain = std::max(tiling.grain, run);
  }
  tiling.groups = slabs / tiling.group_slabs;
  tiling.parts = std::min(choice.parts, tiling.group_slabs / tiling.grain);
  layout.blocks = std::min<int64_t>(cores, tiling.groups * tiling.parts);
}

// Terms that do not meet in one run go to separate partial sums.
void PlacePartials(const Launch& launch, const Choice& choice, int output, Layout& layout) {
  const Tiling& tiling = layout.tiling;
  const int index = layout.inputs + output;
  pipeline::Sums& sums = layout.sums[output];
  int64_t& partials = layout.partials[output];
  partials = layout.runs[index] == tiling.group_slabs ? tiling.parts : 1;
  const bool parted = partials > 1;
  int64_t partial_strides[pipeline::kMaxAxes] = {};
  int64_t slabs = 1;
  for (int loop = 0; loop < tiling.rank; ++loop) {
    const Cut& cut = layout.cuts[loop];
    slabs *= cut.count;
    if (layout.StridesOf(index)[loop] != 0 || cut.size == 1) continue;
    sums.axes |= 1u << loop;
    if (slabs <= layout.runs[index]) continue;
    partial_strides[loop] = partials;
    partials *= cut.count;
  }
  if (partials == 1) return;
  int64_t size;
  SetStrides(Densely(launch, launch.outputs[output], size), choice, index, layout);
  for (int loop = 0; loop < tiling.rank; ++loop) {
    layout.StridesOf(index)[loop] += partial_strides[loop] * size * sizeof(float);
  }
  if (parted) sums.part_stride = size * sizeof(float);
}

// What is read once, by a launch that L2 cannot hold anyway, would only push out the results.
void BypassL2(const Problem& problem, Layout& layout) {
  const Launch& launch = problem.launch;
  int64_t bytes = 0;
  for (int i = 0; i < problem.operands(); ++i) bytes += DistinctBytes(launch, problem.operand(i));
  for (int i = 0; bytes > problem.chip.l2_bytes && i < layout.inputs; ++i) {
    const Operand& input = launch.inputs[i];
    layout.operands[i].bypasses_l2 =
        input.is_tensor() && std::count(input.strides, input.strides + launch.rank, 0) == 0;
  }
}

}  // namespace

int Problem::NarrowestBytes() const {
  int bytes = sizeof(float);
  for (int i = 0; i < operands(); ++i) {
    if (operand(i).is_tensor()) bytes = std::min(bytes, ElementSize(operand(i).dtype));
  }
  return bytes;
}

bool Problem::IsDense() const {
  for (int i = 0; i < operands(); ++i) {
    if (operand(i).is_tensor() && operand(i).strides[0] != 1) return false;
  }
  return launch.rank == 1 && has_dense_entry;
}

int64_t Layout::SlabsOfBusiestCore() const {
  return CeilDiv(tiling.groups * tiling.parts, blocks) *
         CeilDiv(tiling.group_slabs / tiling.grain, tiling.parts) * tiling.grain;
}

Bookkeeping Layout::CountBookkeeping() const {
  const auto count = [&](pipeline::Route route) -> int {
    return std::ranges::count(operands, route, &pipeline::Placement::route);
  };
  return {dense, kMaxOperands - count(pipeline::kAbsent), count(pipeline::kHeld), tiling.rank};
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

std::optional<Layout> Lay(const Problem& problem, const Choice& choice) {
  const Launch& launch = problem.launch;
  std::optional<Layout> result(std::in_place);
  Layout& layout = *result;
  layout.inputs = launch.inputs.size();
  layout.outputs = launch.outputs.size();
  layout.buffers.result_type = launch.result_type;
  if (!CutSlabs(problem, choice, layout)) return std::nullopt;
  for (int i = 0; i < problem.operands(); ++i) {
    const Operand& operand = problem.operand(i);
    if (!operand.present()) continue;
    layout.operands[i].route = operand.is_tensor() ? pipeline::kDirect : pipeline::kScalar;
    if (operand.is_tensor()) SetStrides(operand, choice, i, layout);
  }
  ShareSlabs(choice, problem.chip.cores, layout);
  for (int i = 0; i < layout.outputs; ++i) {
    if (launch.outputs[i].present()) PlacePartials(launch, choice, i, layout);
  }
  for (int i = 0; i < problem.operands(); ++i) {
    const Field& field = problem.fields[i];
    if (!problem.operand(i).is_tensor() || field.position != 0) continue;
    if (!ChooseCopies(i, field.count, layout)) return std::nullopt;
  }
  if (!DivideBuffer(problem, layout)) return std::nullopt;
  BypassL2(problem, layout);
  layout.dense = problem.IsDense();
  return result;
}

}  // namespace npu_ops::planner
