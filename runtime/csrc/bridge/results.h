// What a call writes to, after torch's checks of its arguments.
#pragma once

#include "bridge/call.h"

namespace npu_ops {

// For each result, its `out` resized, or a new tensor with the strides of the device's stock op.
Tensors PrepareResults(const Call& call);

// Throws what torch's CPU kernel would throw for these dtypes and scalar arguments.
void Rehearse(const Call& call, c10::ArrayRef<c10::IValue> arguments);

// torch's CPU code converts an operand of another dtype first, and then the dense copy's strides
// decide the result's.
inline bool ConvertingChangesStrides(const at::Tensor& operand, at::ScalarType result_type) {
  return operand.scalar_type() != result_type && operand.is_privateuseone() &&
         !operand.is_non_overlapping_and_dense();
}

}  // namespace npu_ops
