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
};

Tensors ComputeGradients(GradientRequest request);

// Whether a launch may stand in for torch's ops on these tensors now.
bool KernelMayRead(const Tensors& inputs);

// Whether a tensor is just data: no transform, subclass, mode or tangent has to see its ops.
bool IsOrdinary(const at::Tensor& tensor);

bool InsideTransform();

}  // namespace npu_ops
