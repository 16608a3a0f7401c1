// How an elementwise overload passes its operands on the dispatcher's stack.
#pragma once

#include <ATen/ScalarOps.h>
#include <ATen/core/function_schema.h>
#include <ATen/core/stack.h>
#include <ATen/native/TypeProperties.h>
#include <c10/core/DefaultDtype.h>

#include "bridge/operands.h"
#include "bridge/override.h"

namespace npu_ops {

// Tensors or numbers first, then options that default to None, then perhaps `out`.
class Signature {
 public:
  Signature(const Op& op, const c10::FunctionSchema& schema)
      : op_(op), operands_(op.forward->inputs), size_(schema.arguments().size()) {
    const auto& arguments = schema.arguments();
    has_out_ = size_ > 0 && arguments.back().is_out();
    in_place_ = schema.is_mutable() && !has_out_;
    bool fits = size_ - has_out_ >= operands_ && schema.returns().size() == 1;
    for (size_t i = 0; fits && i < size_ - has_out_; ++i) {
      const c10::TypeKind kind = arguments[i].type()->kind();
      fits = i >= operands_
                 ? kind == c10::TypeKind::OptionalType
                 : kind == c10::TypeKind::TensorType || kind == c10::TypeKind::NumberType;
    }
    TORCH_CHECK_VALUE(fits, "the kernel ", op.forward->name, " has ", operands_,
                      " inputs and one output, which does not fit ", schema);
  }

  size_t size() const { return size_; }
  bool has_out() const { return has_out_; }
  bool in_place() const { return in_place_; }

  c10::ArrayRef<c10::IValue> Arguments(const torch::jit::Stack& stack) const {
    return torch::jit::last(stack, size_);
  }

  // Numbers become the 0-dim CPU tensors that torch makes of them.
  Tensors Operands(const torch::jit::Stack& stack) const {
    Tensors operands;
    for (const c10::IValue& value : Arguments(stack).slice(0, operands_)) {
      operands.push_back(value.isTensor() ? value.toTensor()
                                          : at::native::wrapped_scalar_tensor(value.toScalar()));
    }
    return operands;
  }

  // The dtype of the result, before any cast to `out`.
  at::ScalarType Format(const Tensors& operands) const {
    at::ScalarType type = operands[0].scalar_type();
    const auto same = [&](const at::Tensor& operand) {
      return operand.scalar_type() == type && !operand.unsafeGetTensorImpl()->is_wrapped_number();
    };
    if (!std::ranges::all_of(operands, same)) {
      at::native::ResultTypeState state;
      for (const auto& operand : operands)
        state = at::native::update_result_type_state(operand, state);
      type = at::native::result_type(state);
    }
    const bool promotes = op_.promotes_integers && c10::isIntegralType(type, true);
    return promotes ? c10::get_default_dtype_as_scalartype() : type;
  }

  // Why the forward kernel cannot take this call, or null if it can.
  const char* Refusal(const torch::jit::Stack& stack, const Tensors& operands,
                      at::ScalarType format, c10::Device device) const {
    if (IsDisabled()) return kDisabledReason;
    for (const auto& option : Arguments(stack).slice(operands_, size_ - has_out_ - operands_)) {
      if (!option.isNone()) return "it sets an option that the kernel lacks";
    }
    return npu_ops::Refusal(*op_.forward, format, operands, device);
  }

 private:
  const Op& op_;
  size_t operands_, size_;
  bool has_out_, in_place_;
};

}  // namespace npu_ops
