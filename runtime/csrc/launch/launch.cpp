#include "launch/launch.h"

#include <utility>

namespace npu_ops {
namespace {

// The strides of a launch's tensors, outputs first.
struct Strides {
  int64_t* of[NPU_OPS_MAX_OUTPUTS + NPU_OPS_MAX_INPUTS];
  int count = 0;

  explicit Strides(Launch& launch) {
    for (Operand& output : launch.outputs) {
      if (output.is_tensor()) of[count++] = output.strides;
    }
    for (Operand& input : launch.inputs) {
      if (input.is_tensor()) of[count++] = input.strides;
    }
  }
  int64_t* const* begin() const { return of; }
  int64_t* const* end() const { return of + count; }
};

// Positive if axis `a` belongs outside axis `b`, negative if inside, 0 if no tensor tells.
int CompareAxes(const Strides& tensors, int a, int b) {
  for (const int64_t* strides : tensors) {
    if (strides[a] == 0 || strides[b] == 0 || strides[a] == strides[b]) continue;
    return strides[a] > strides[b] ? 1 : -1;
  }
  return 0;
}

void SortAxes(Launch& launch, const Strides& tensors, int begin, int end) {
  for (int next = begin + 1; next < end; ++next) {
    for (int moving = next, inner = next - 1; inner >= begin; --inner) {
      const int order = CompareAxes(tensors, inner, moving);
      if (order < 0) break;
      if (order == 0) continue;
      std::swap(launch.sizes[inner], launch.sizes[moving]);
      for (int64_t* strides : tensors) std::swap(strides[inner], strides[moving]);
      moving = inner;
    }
  }
}

// Moves the axes from `begin` to `end` down to `first`, merging what it can. Returns their new end.
int MergeAxes(Launch& launch, const Strides& tensors, int begin, int end, int first) {
  int rank = first;
  for (int axis = begin; axis < end; ++axis) {
    if (launch.sizes[axis] == 1) continue;
    bool merges = rank > first;
    for (const int64_t* strides : tensors) {
      merges = merges && strides[axis] == strides[rank - 1] * launch.sizes[rank - 1];
    }
    if (merges) {
      launch.sizes[rank - 1] *= launch.sizes[axis];
      continue;
    }
    launch.sizes[rank] = launch.sizes[axis];
    for (int64_t* strides : tensors) strides[rank] = strides[axis];
    ++rank;
  }
  return rank;
}

}  // namespace

void Simplify(Launch& launch) {
  if (launch.rank == 1 && launch.sizes[0] > 1) return;
  const Strides tensors(launch);
  const int row_axes = launch.row_axes;
  if (!launch.kernel->has_position) SortAxes(launch, tensors, 0, row_axes);
  SortAxes(launch, tensors, row_axes, launch.rank);
  launch.row_axes = MergeAxes(launch, tensors, 0, row_axes, 0);
  int rank = MergeAxes(launch, tensors, row_axes, launch.rank, launch.row_axes);
  if (rank == 0) {
    launch.sizes[rank++] = 1;
    for (int64_t* strides : tensors) strides[0] = 1;
  }
  launch.rank = rank;
}

}  // namespace npu_ops
