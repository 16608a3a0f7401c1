// From upstream gradients to the operands' own: on the backward kernel, or else by formula.
#pragma once

#include "bridge/op.h"

namespace npu_ops {

// What a gradient has to look like. The operand itself may not have been saved.
struct Target {
  c10::SymDimVector sizes;
  at::ScalarType type;
};

struct GradientRequest {
  const Op* op;
  at::ScalarType result_type;  // the forward call's, which can be wider than its result
  Attributes attributes;
  c10::SmallVector<std::optional<Target>, 2> targets;  // for each operand; empty if not wanted
  Tensors upstream;                                    // for each floating-point result
  Tensors saved;
  at::Tensor result;  // set if an operand is gone, and gradients must come from this instead
};

Tensors ComputeGradients(GradientRequest request);

// Writes the defined `gradients` on the backward kernel, or returns false if that cannot run now.
// `inputs` are the upstream gradients, then the saved tensors.
bool TryBackwardKernel(const Op& op, at::ScalarType result_type, Tensors inputs,
                       const Tensors& gradients, c10::ArrayRef<double> attributes);

// Whether a tensor is just data: no transform, subclass, mode or tangent has to see its ops.
bool IsOrdinary(const at::Tensor& tensor);

bool InsideTransform();

}  // namespace npu_ops
