// An op as the aten bridge knows it, and the ways in which the bridge serves one.
#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "launch/launch.h"

namespace npu_ops {

// The operands of a call, or their gradients. An undefined tensor is one that is not needed.
using Tensors = c10::SmallVector<at::Tensor, 4>;

// Lives as long as the process.
struct Op {
  const Kernel* forward;
  const Kernel* backward;  // null leaves gradients to torch's own formula
  bool promotes_integers;  // to the default float dtype; otherwise they go to the stock kernel
  bool saves_result;       // backward takes the result in place of the operands
  std::string node_name;
  // The gradients as differentiable torch ops, for what the backward kernel cannot do.
  std::function<Tensors(const at::Tensor& grad, const Tensors& saved, uint32_t wanted)> formula;
};

// Each takes over one aten overload on npu tensors. They throw if its signature does not fit.
void RegisterElementwise(const Op& op, const std::string& name, const std::string& overload);
void RegisterAutograd(const Op& op, const std::string& name, const std::string& overload);
void RegisterFill(const Op& op, const std::string& name, const std::string& overload);

// The gradients of the operands in `saved` from the backward kernel, or nothing if the formula
// is needed.
std::optional<Tensors> TryBackwardKernel(const Op& op, const at::Tensor& grad, const Tensors& saved,
                                         uint32_t wanted);

// While more calls have disabled than enabled, every thread gets the device's stock kernels.
void Disable();
void Enable();
bool IsDisabled();

}  // namespace npu_ops
