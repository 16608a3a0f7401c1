// One call of a kernel, as every backend receives it.
#pragma once

#include <cstdint>

#include "launch/api.h"
#include "launch/bounded_list.h"
#include "launch/kernel.h"

namespace npu_ops {

// Axes of size 1 are dropped, and 64 longer ones would overflow a tensor's element count.
inline constexpr int kMaxRank = 64;

struct Operand {
  enum class Kind { kAbsent, kTensor, kScalar };

  Kind kind = Kind::kAbsent;  // absent: an unwanted output, or an input that no wanted one reads
  NpuOpsDType dtype;
  void* data;                 // a tensor's first element, in device memory
  double value;               // a scalar, already rounded to the compute type
  int64_t strides[kMaxRank];  // a tensor's, in elements and never negative

  bool present() const { return kind != Kind::kAbsent; }
  bool is_tensor() const { return kind == Kind::kTensor; }
};

// Axis 0 is the innermost. There is at least one axis and one element. An input is broadcast along
// an axis where its stride is 0, and an output is summed along one. An output may be the very same
// elements as an input, but overlaps nothing in part. Its dtype is a result type or, unless it is
// summed, bool, uint8 or a signed integer, for which the kernel writes 0 and 1, or whole numbers.
// Only int8 and uint8 take any number, which they round to nearest even and saturate. A fill has
// one axis and one dense output of any dtype.
//
// For a row kernel, the first `row_axes` axes make up the row, which has at least two elements, and
// there may be no other axis. An operand whose wire is per row has a stride of 0 along the row's
// axes, which for such an output does not mean a sum.
struct Launch {
  // Every operand starts absent.
  explicit Launch(const Kernel& of)
      : kernel(&of), inputs(of.inputs), outputs(of.outputs), attributes(of.attributes) {}

  const Kernel* kernel;
  NpuOpsDType result_type;  // float64 alone selects float64 arithmetic
  int rank;
  int row_axes = 0;
  int64_t sizes[kMaxRank];
  BoundedList<Operand, NPU_OPS_MAX_INPUTS> inputs;
  BoundedList<Operand, NPU_OPS_MAX_OUTPUTS> outputs;
  BoundedList<double, NPU_OPS_MAX_ATTRIBUTES> attributes;

  int64_t elements() const {
    int64_t count = 1;
    for (int axis = 0; axis < rank; ++axis) count *= sizes[axis];
    return count;
  }

  int64_t row_length() const {
    int64_t count = 1;
    for (int axis = 0; axis < row_axes; ++axis) count *= sizes[axis];
    return count;
  }

  uint32_t wanted() const {
    uint32_t bits = 0;
    for (int i = 0; i < outputs.size(); ++i) bits |= uint32_t{outputs[i].present()} << i;
    return bits;
  }
};

// Orders the axes by stride, outputs deciding first, and merges those that every tensor steps
// through evenly. The row's axes and the others are each treated apart, and the row's keep their
// order if the kernel has a Position. Backends receive launches in this form.
NPU_OPS_API void Simplify(Launch& launch);

constexpr int64_t CeilDiv(int64_t a, int64_t b) { return (a + b - 1) / b; }

constexpr int ElementSize(NpuOpsDType dtype) {
  switch (dtype) {
    case NPU_OPS_FLOAT16:
    case NPU_OPS_BFLOAT16:
    case NPU_OPS_INT16:
    case NPU_OPS_UINT16:
      return 2;
    case NPU_OPS_FLOAT32:
    case NPU_OPS_INT32:
    case NPU_OPS_UINT32:
    case NPU_OPS_COMPLEX32:
      return 4;
    case NPU_OPS_FLOAT64:
    case NPU_OPS_INT64:
    case NPU_OPS_UINT64:
    case NPU_OPS_COMPLEX64:
      return 8;
    case NPU_OPS_COMPLEX128:
      return 16;
    default:
      return 1;
  }
}

// `output` is one of the launch's own.
inline bool IsSummed(const Launch& launch, const Operand& output) {
  const uint32_t row_outputs = launch.kernel->row_outputs;
  const bool per_row = row_outputs != 0 && (row_outputs >> (&output - launch.outputs.begin()) & 1);
  for (int axis = per_row ? launch.row_axes : 0; output.is_tensor() && axis < launch.rank; ++axis) {
    if (output.strides[axis] == 0 && launch.sizes[axis] > 1) return true;
  }
  return false;
}

// Each element once.
inline int64_t DistinctBytes(const Launch& launch, const Operand& operand) {
  int64_t bytes = operand.is_tensor() ? ElementSize(operand.dtype) : 0;
  for (int axis = 0; bytes != 0 && axis < launch.rank; ++axis) {
    if (operand.strides[axis] != 0) bytes *= launch.sizes[axis];
  }
  return bytes;
}

}  // namespace npu_ops
