// The autograd kernel, which records our node or leaves the call to the stock kernel.
//
// The two save different tensors, and a checkpoint pairs the tensors of its two passes by order
// alone. So while hooks see what is saved, as they do in both passes, the choice depends only on
// the arguments: never on a dispatch mode, disabled() or the backend. Our node can serve in all of
// those, by formula.
#include <c10/core/impl/TorchDispatchModeTLS.h>
#include <torch/csrc/autograd/VariableTypeUtils.h>
#include <torch/csrc/autograd/functions/utils.h>

#include <cmath>

#include "bridge/dispatch.h"
#include "bridge/node.h"
#include "bridge/stock.h"

namespace npu_ops {
namespace {

namespace autograd = torch::autograd;

bool CompilingForOurKernels(const Op& op) {
  using c10::impl::TorchDispatchModeKey;
  return c10::impl::TorchDispatchModeTLS::get_mode(TorchDispatchModeKey::FUNCTIONAL).has_value() &&
         op.compiling();
}

// What the tensors of a call ask of autograd.
struct Demands {
  bool gradients = false;
  bool ordinary = !InsideTransform();
  bool subclass = false;
  bool beyond_node = false;  // tangents, torch.func, or a tensor that strides do not describe

  void Add(const at::Tensor& tensor) {
    if (!tensor.defined()) return;
    gradients = gradients || (tensor.requires_grad() && at::GradMode::is_enabled());
    if (IsOrdinary(tensor)) return;
    ordinary = false;
    subclass = subclass || tensor.key_set().has(c10::DispatchKey::Python);
    beyond_node = beyond_node || tensor.is_nested() || tensor.layout() != at::kStrided ||
                  tensor.key_set().has(c10::DispatchKey::FuncTorchGradWrapper) ||
                  tensor._fw_grad(0).defined();
  }
};

constexpr c10::DispatchKeySet kDeviceKey(c10::DispatchKey::PrivateUse1);

// Whether all that the keys down to the device's would do is count an overwrite.
bool LeadsToDevice(c10::DispatchKeySet keys) {
  const auto below = keys & c10::after_ADInplaceOrView_keyset;
  return below.highestPriorityTypeId() == c10::DispatchKey::PrivateUse1;
}

// torch's derivative for a Python number may test it as a double, as xlogy's tests `other > 0`. A
// backward kernel would answer otherwise for NaN, and for a number that rounds to zero.
bool HasDoubtfulNumber(const Call& call) {
  return std::ranges::any_of(call.operands, [&](const at::Tensor& operand) {
    if (!operand.unsafeGetTensorImpl()->is_wrapped_number() || !IsOrdinary(operand) ||
        operand.scalar_type() != at::kDouble) {
      return false;
    }
    const double number = *operand.const_data_ptr<double>();
    const bool vanishes = call.result_type != at::kDouble && number != 0 && float(number) == 0;
    return vanishes || std::isnan(number);
  });
}

class AutogradKernel final : public c10::OperatorKernel {
 public:
  explicit AutogradKernel(const Overload& overload)
      : overload_(overload), stock_(overload.handle, c10::DispatchKey::AutogradPrivateUse1) {}

  void operator()(const c10::OperatorHandle&, c10::DispatchKeySet keys, torch::jit::Stack* stack) {
    const Op& op = overload_.op;
    Demands demands;
    for (const c10::IValue& argument : overload_.Arguments(*stack)) {
      if (argument.isTensor()) demands.Add(argument.toTensor());
    }
    if (demands.ordinary && !demands.gradients) return Redispatch(keys, stack);
    if (demands.beyond_node || overload_.has_out || (!op.formulas && !op.custom)) {
      return stock_.Call(keys, stack);
    }
    // A subclass knows torch's ops but not a custom one, and a card's compiler can fuse them.
    if (op.custom && demands.subclass && !CompilingForOurKernels(op)) {
      return stock_.Call(keys, stack);
    }
    if (!demands.gradients || !op.formulas) {
      return op.custom ? Redispatch(keys, stack) : stock_.Call(keys, stack);
    }

    Call call(overload_, *stack);
    if (!RecordsOurNode(call, demands)) return stock_.Call(keys, stack);
    if (overload_.in_place) autograd::check_inplace(call.operands[0], true);
    Record(call, keys, stack);
  }

 private:
  // Runs the call, and makes our node the history of its results.
  void Record(Call& call, c10::DispatchKeySet keys, torch::jit::Stack* stack) const {
    const auto node = compat::MakeNode<BackwardNode>(call);
    node->SaveOperands(call);
    Forward(call, keys, stack);
    const auto results = torch::jit::last(*stack, overload_.op.results.size());
    for (size_t i = 0; i < results.size(); ++i) {
      if (overload_.op.results[i]) continue;
      if (overload_.in_place) {
        autograd::rebase_history(results[i].toTensor(), node);
      } else {
        autograd::set_history(results[i].toTensor(), node);
      }
    }
    node->SaveResults(results);
  }

  bool RecordsOurNode(Call& call, const Demands& demands) const {
    if (call.misfit || (!overload_.op.custom && HasDoubtfulNumber(call))) return false;
    // A custom op's stock kernel is its reference, whose fallback traces would not see.
    if (overload_.op.custom || (demands.ordinary && call.Refusal() == nullptr)) return true;
    return SavedTensorsAreHooked() || CompilingForOurKernels(overload_.op);
  }

  void Redispatch(c10::DispatchKeySet keys, torch::jit::Stack* stack) const {
    const at::AutoDispatchBelowAutograd guard;
    overload_.handle.redispatchBoxed(keys & c10::after_autograd_keyset, stack);
  }

  void Forward(Call& call, c10::DispatchKeySet keys, torch::jit::Stack* stack) const {
    if (!LeadsToDevice(keys)) return Redispatch(keys, stack);
    {
      const at::AutoDispatchBelowADInplaceOrView guard;
      const Handover handover(call, stack);
      overload_.handle.redispatchBoxed(kDeviceKey, stack);
    }
    if (overload_.in_place) autograd::increment_version(stack->back().toTensor());
  }

  const Overload& overload_;
  const StockKernel stock_;
};

}  // namespace

torch::CppFunction MakeAutogradKernel(const Overload& overload) {
  return torch::CppFunction::makeFromBoxedFunctor(std::make_unique<AutogradKernel>(overload));
}

}  // namespace npu_ops
