#include "backends/host/traversal.h"

#include <algorithm>

namespace npu_ops::host {
namespace {

constexpr int64_t kStagedElements = 2048;   // a few such buffers share the first-level cache
constexpr int64_t kDirectElements = 32768;  // nothing is staged, so only balance limits a tile
constexpr int64_t kTransposeRows = 16;      // a cache line of float32
constexpr int64_t kFewSums = 1024;

// Other rows are flattened together, since a row's tail costs the loop more than a copy would.
bool IsLongRow(int64_t size) { return size >= 512 || size % kWidestBlock == 0; }

// The axis along which an operand that is strided along axis 0 lies closest in memory, or -1.
int TransposedAxis(const Launch& launch) {
  for (const Operand& input : launch.inputs) {
    if (!input.is_tensor()) continue;
    int closest = 0;
    for (int axis = 1; axis < launch.rank; ++axis) {
      if (input.strides[axis] != 0 && input.strides[axis] < input.strides[closest]) closest = axis;
    }
    if (closest != 0) return closest;
  }
  return -1;
}

}  // namespace

Traversal::Traversal(const Launch& launch) {
  ChooseShape(launch);
  bool stages = false;
  for (int i = 0; i < launch.inputs.size(); ++i) {
    inputs[i] = Classify(launch, launch.inputs[i], false);
    stages |= inputs[i] >= Reach::kStaged;
  }
  for (int i = 0; i < launch.outputs.size(); ++i) {
    outputs[i] = Classify(launch, launch.outputs[i], true);
    stages |= outputs[i] >= Reach::kStaged;
  }
  if (last_column_axis == 0 && row_axis < 0) {
    const int64_t capacity = stages ? kStagedElements : kDirectElements;
    extents[0] = std::min(launch.sizes[0], capacity);
    if (launch.rank > 1) extents[row_axis = 1] = std::min(launch.sizes[1], capacity / extents[0]);
  }
  for (int axis = 0; axis < launch.rank; ++axis) {
    counts[axis] = CeilDiv(launch.sizes[axis], extents[axis]);
    tile_elements *= extents[axis];
  }
  ChooseOrder(launch);
}

void Traversal::ChooseColumns(const Launch& launch, int64_t capacity) {
  std::fill_n(extents, launch.rank, 1);
  int64_t columns = 1;
  for (int axis = 0; axis < launch.rank && capacity / columns > 1; ++axis) {
    last_column_axis = axis;
    int64_t extent = std::min(launch.sizes[axis], capacity / columns);
    // Whole vectors spare the loop a tail, and keep streamed stores aligned.
    if (extent < launch.sizes[axis] && extent > kWidestBlock) extent -= extent % kWidestBlock;
    columns *= extents[axis] = extent;
    if (extent < launch.sizes[axis] || (axis == 0 && IsLongRow(extent))) break;
  }
}

void Traversal::ChooseShape(const Launch& launch) {
  if (const int axis = TransposedAxis(launch); axis > 0) {
    ChooseColumns(launch, kTileCapacity / kTransposeRows);
    if (axis > last_column_axis) {
      row_axis = axis;
      transposes = true;
      extents[axis] = std::min(launch.sizes[axis], kTransposeRows);
      return;
    }
  }
  // Sums take their share of the cache.
  const bool has_sums = std::ranges::any_of(
      launch.outputs, [&](const Operand& output) { return IsSummed(launch, output); });
  ChooseColumns(launch, has_sums || IsLongRow(launch.sizes[0]) ? kStagedElements : kTileCapacity);
}

Reach Traversal::Classify(const Launch& launch, const Operand& operand, bool is_output) const {
  if (!operand.is_tensor()) return operand.present() ? Reach::kRepeated : Reach::kNone;
  const int64_t* strides = operand.strides;
  if (is_output && std::count(strides, strides + launch.rank, 0) > 0) return Reach::kSummed;
  bool dense = true, constant = true;
  int64_t dense_stride = 1;
  for (int axis = 0; axis <= last_column_axis; dense_stride *= launch.sizes[axis++]) {
    dense &= strides[axis] == dense_stride;
    constant &= strides[axis] == 0;
  }
  if (constant) return Reach::kRepeated;
  return dense && LoopTakes(operand.dtype, launch.result_type) ? Reach::kDirect : Reach::kStaged;
}

// The axes along which some input's tile stays the same, for the input where that saves the most.
uint64_t Traversal::ReusingAxes(const Launch& launch) const {
  uint64_t best = 0;
  int64_t most_saved = 0;
  for (const Operand& input : launch.inputs) {
    uint64_t axes = 0;
    int64_t distinct = 1, uses = 1;
    for (int axis = 0; input.is_tensor() && axis < launch.rank; ++axis) {
      if (input.strides[axis] != 0) {
        distinct *= extents[axis];
      } else {
        axes |= uint64_t{1} << axis;
        uses *= counts[axis];
      }
    }
    // A small tile is not worth the jumps that the other operands then make.
    const int64_t saved = 2 * distinct < tile_elements ? 0 : distinct - CeilDiv(distinct, uses);
    if (saved > most_saved) best = axes, most_saved = saved;
  }
  return best;
}

void Traversal::ChooseOrder(const Launch& launch) {
  // For each output, the axes that it is summed over from one tile to another.
  uint64_t summed[NPU_OPS_MAX_OUTPUTS] = {}, swept = 0, inner = 0;
  int64_t inner_size = INT64_MAX;
  for (int i = 0; i < launch.outputs.size(); ++i) {
    int64_t size = 1;
    for (int axis = 0; outputs[i] == Reach::kSummed && axis < launch.rank; ++axis) {
      if (launch.outputs[i].strides[axis] != 0 || counts[axis] == 1) continue;
      summed[i] |= uint64_t{1} << axis;
      size *= launch.sizes[axis];
    }
    swept |= summed[i];
    // Other outputs keep sums all along the inner sweep, so take the shortest.
    if (summed[i] != 0 && size < inner_size) inner = summed[i], inner_size = size;
  }
  if (inner == swept) inner = 0;

  const auto visit = [&](uint64_t axes) {
    int64_t tiles = 1;
    for (int axis = 0; axis < launch.rank; ++axis) {
      if ((axes >> axis & 1) == 0 || counts[axis] == 1) continue;
      order[order_size++] = axis;
      tiles *= counts[axis];
    }
    return tiles;
  };
  inner_sweep = visit(inner);
  sweep = inner_sweep * visit(swept & ~inner);
  const uint64_t reusing = swept == 0 ? ReusingAxes(launch) : 0;
  const int64_t reuses = visit(reusing), sweeps = reuses * visit(~swept & ~reusing);

  int64_t task_sums = 1;
  for (int i = 0; i < launch.outputs.size(); ++i) {
    if (outputs[i] != Reach::kSummed) continue;
    using enum SumLayout::Scope;
    sums[i].scope = kTask;
    LayOutSums(launch, i, swept);
    // Writing a few sums costs as much as writing many, so those wait for the end of their task.
    const bool waits = sweep > 1 && sweeps >= kWantedTasks && sums[i].size <= kFewSums;
    if (!waits && (summed[i] == 0 || summed[i] == inner)) {
      sums[i].scope = summed[i] == 0 ? kTile : kInnerSweep;
      LayOutSums(launch, i, swept);
    }
    if (sums[i].scope == kTask) task_sums += sums[i].size;
  }
  // Each segment keeps sums of its own; together they stay under a sixteenth of the result's size.
  const int64_t affordable = sweep * tile_elements / (32 * task_sums);
  segments = std::min({CeilDiv(kWantedTasks, sweeps), sweep / inner_sweep, affordable});
  segments = std::max<int64_t>(segments, 1);
  tasks = sweeps * segments;
}

void Traversal::LayOutSums(const Launch& launch, int output, uint64_t swept) {
  SumLayout& layout = sums[output];
  layout.spanned = layout.scope == SumLayout::Scope::kTask ? swept : 0;
  layout.size = 1;
  for (int axis = 0; axis < launch.rank; ++axis) {
    const bool kept = launch.outputs[output].strides[axis] != 0;
    layout.strides[axis] = kept ? layout.size : 0;
    if (kept) layout.size *= (layout.spanned >> axis & 1) ? launch.sizes[axis] : extents[axis];
  }
  const bool has_rows = row_axis >= 0 && extents[row_axis] > 1;
  const int next = has_rows ? row_axis : order_size > 0 ? order[0] : -1;
  layout.in_loop = next >= 0 && layout.strides[next] == 0;
}

}  // namespace npu_ops::host
