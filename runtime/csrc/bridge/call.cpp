#include "bridge/call.h"

#include <ATen/ScalarOps.h>
#include <ATen/native/TypeProperties.h>
#include <c10/core/DefaultDtype.h>

#include <cmath>
#include <numeric>

#include "bridge/operands.h"
#include "bridge/stock.h"

namespace npu_ops {
namespace {

constexpr char kSymbolicNumber[] = "a number is symbolic";

bool HasOut(const c10::FunctionSchema& schema) { return schema.arguments().back().is_out(); }

// The dtype that torch promotes these to.
at::ScalarType CommonType(const Tensors& operands) {
  const at::ScalarType first = operands[0].scalar_type();
  const auto same = [&](const at::Tensor& operand) {
    return operand.scalar_type() == first && !operand.unsafeGetTensorImpl()->is_wrapped_number();
  };
  if (std::ranges::all_of(operands, same)) return first;
  at::native::ResultTypeState state;
  for (const auto& operand : operands) state = at::native::update_result_type_state(operand, state);
  return at::native::result_type(state);
}

// Integers never decide a custom op's dtype, so they need not promote among themselves.
at::ScalarType CustomType(const Tensors& operands) {
  Tensors deciding;
  for (const at::Tensor& operand : operands) {
    if (!c10::isIntegralType(operand.scalar_type(), true)) deciding.push_back(operand);
  }
  return deciding.empty() ? at::kLong : CommonType(deciding);
}

}  // namespace

Overload::Overload(const Op& op, Form described, const c10::OperatorHandle& handle,
                   bool makes_contiguous)
    : op(op),
      form(std::move(described)),
      handle(handle),
      argument_count(handle.schema().arguments().size()),
      has_out(HasOut(handle.schema())),
      in_place(handle.schema().is_mutable() && !has_out),
      makes_contiguous(makes_contiguous),
      saving_order(form.operands.size()) {
  std::iota(saving_order.begin(), saving_order.end(), 0);
  std::ranges::sort(saving_order, {},
                    [&](int i) { return handle.schema().arguments()[form.operands[i]].name(); });
}

Call::Call(const Overload& overload, const torch::jit::Stack& stack) : overload(overload) {
  misfit = Read(overload.Arguments(stack));
}

const char* Call::Read(c10::ArrayRef<c10::IValue> arguments) {
  const Op& op = overload.op;
  for (const int position : overload.form.operands) {
    const c10::IValue& value = arguments[position];
    if (value.isTensor() && value.toTensor().defined()) {
      operands.push_back(value.toTensor());
      continue;
    }
    if (value.isNone() || value.isTensor()) return "an operand is None";
    const c10::Scalar number = value.toScalar();
    if (number.isSymbolic()) return kSymbolicNumber;
    operands.push_back(at::native::wrapped_scalar_tensor(number));
  }
  if (overload.in_place) outs.push_back(operands[0]);
  if (overload.has_out) {
    for (const auto& out : arguments.slice(arguments.size() - op.results.size())) {
      outs.push_back(out.toTensor());
    }
  }
  const at::Tensor* on_device = FindOnDevice(operands);
  if (on_device == nullptr) on_device = FindOnDevice(outs);
  if (on_device == nullptr) return "no operand is on the device";
  device = on_device->device();

  result_type = op.custom ? CustomType(operands) : CommonType(operands);
  for (const int position : overload.form.options) {
    const auto& usual = overload.handle.schema().arguments()[position].default_value();
    if (!arguments[position].isNone() && !(usual && *usual == arguments[position])) {
      return "it sets an option that the kernel lacks";
    }
  }
  if (op.promotes_integers && c10::isIntegralType(result_type, true)) {
    result_type = c10::get_default_dtype_as_scalartype();
  }
  if (!IsResultType(result_type)) return kNotFloatingReason;
  return ReadAttributes(arguments);
}

const char* Call::ReadAttributes(c10::ArrayRef<c10::IValue> arguments) {
  for (const int position : overload.form.attributes) {
    if (position < 0 || arguments[position].isNone()) {
      attributes.push_back(NAN);
      continue;
    }
    const c10::Scalar number = arguments[position].toScalar();
    if (number.isSymbolic()) return kSymbolicNumber;
    if (number.isComplex()) return "an attribute is complex";
    const double value = number.toDouble();
    const c10::TypePtr& type = overload.handle.schema().arguments()[position].type();
    if (std::isnan(value) && type->kind() == c10::TypeKind::OptionalType) {
      return "the kernel would take a NaN attribute for None";
    }
    const bool counts = number.isIntegral(false) && !c10::NumberType::get()->isSubtypeOf(*type);
    if (counts && std::abs(value) > (result_type == at::kDouble ? 0x1p53 - 1 : 0x1p24)) {
      return "an integer attribute is not exact in the compute type";
    }
    attributes.push_back(value);
  }
  return nullptr;
}

const char* Call::Refusal() {
  if (!refusal_) {
    refusal_ = IsDisabled() ? kDisabledReason
               : misfit     ? misfit
                            : npu_ops::Refusal(*overload.op.forward, result_type, operands, device);
  }
  return *refusal_;
}

}  // namespace npu_ops
