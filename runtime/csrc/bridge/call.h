// One call of an elementwise overload, worked out once from the dispatcher's arguments.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/core/stack.h>

#include "bridge/op.h"

namespace npu_ops {

// A Form, bound to its op and its schema.
struct Overload {
  Overload(const Op& op, Form form, const c10::OperatorHandle& handle, bool makes_contiguous);

  c10::ArrayRef<c10::IValue> Arguments(const torch::jit::Stack& stack) const {
    return torch::jit::last(stack, argument_count);
  }

  const Op& op;
  const Form form;
  const c10::OperatorHandle handle;
  const size_t argument_count;
  const bool has_out, in_place;
  // Whether a result that it allocates is contiguous, whatever the operands' strides.
  const bool makes_contiguous;
  // The operands by name, which is the order in which torch's own nodes save them.
  std::vector<int> saving_order;
};

class Call {
 public:
  Call(const Overload& overload, const torch::jit::Stack& stack);
  Call(const Call&) = delete;

  // Why the forward kernel cannot take this call now, or null if it can.
  const char* Refusal();

  const Overload& overload;
  Tensors operands;  // numbers are the 0-dim CPU tensors that torch makes of them
  Tensors outs;      // what `out=` names, or the operand that is overwritten
  Attributes attributes;
  at::ScalarType result_type = at::ScalarType::Undefined;  // before any cast to `out`
  c10::Device device = c10::kCPU;
  // A reason that lies in the arguments alone, so that the same call always has it.
  const char* misfit = nullptr;

 private:
  const char* Read(c10::ArrayRef<c10::IValue> arguments);
  const char* ReadAttributes(c10::ArrayRef<c10::IValue> arguments);

  std::optional<const char*> refusal_;
};

}  // namespace npu_ops
