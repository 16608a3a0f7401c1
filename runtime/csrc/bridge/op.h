// An op as the bridge knows it. npu_ops/_ops/description.py has validated all of it.
#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "launch/launch.h"

namespace npu_ops {

// The operands of a call, its results or their gradients. An undefined one is not needed.
using Tensors = c10::SmallVector<at::Tensor, 4>;

// A call's scalar arguments. NaN stands for None.
using Attributes = c10::SmallVector<double, NPU_OPS_MAX_ATTRIBUTES>;

struct GradientRequest;

// One overload of an op, with the position of each argument in its role. Any `out` come last.
struct Form {
  std::string name, overload;
  std::string node_name;
  std::vector<int> operands;
  std::vector<int> attributes;  // -1 where the overload lacks one
  std::vector<int> options;     // the kernel serves only their defaults
};

// Lives as long as the process.
struct Op {
  const Kernel* forward;
  const Kernel* backward;                              // may be null
  std::vector<std::optional<at::ScalarType>> results;  // empty for one of the call's result type
  bool custom;             // defined by its author's reference, and not by torch
  bool promotes_integers;  // to the default float dtype; otherwise they go to the stock kernel
  bool rounds_operands;    // to the result type first, since the op tells close values apart
  bool keeps_strides;      // results are laid out like an operand, and not by torch's iterator
  bool saves_result;       // backward takes the results in place of the operands
  bool recovers;           // the result is saved in place of an operand that needs no gradient
  bool rehearses;          // torch has more rules for its arguments than the usual promotion
  // The gradients in torch ops. Without it, they are left to torch's own derivative.
  std::function<Tensors(const GradientRequest&)> formulas;
  // Whether the graph being traced is torch.compile's, and will run call by call on our kernels.
  std::function<bool()> compiling;
};

// Takes the overloads over for npu tensors: all of them, or none if it throws.
void Register(const Op& op, const std::vector<Form>& forms);

// While more calls have disabled than enabled, every thread gets the device's stock kernels.
void Disable();
void Enable();
bool IsDisabled();

}  // namespace npu_ops
