// The graph node that launches an op's backward kernel, and the autograd kernel that records it.
#include <ATen/ExpandUtils.h>
#include <ATen/TensorSubclassLikeUtils.h>
#include <ATen/ops/zeros.h>
#include <torch/csrc/autograd/VariableTypeUtils.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/functions/utils.h>
#include <torch/csrc/autograd/saved_variable.h>

#include "bridge/device.h"
#include "bridge/signature.h"

namespace npu_ops {
namespace {

namespace autograd = torch::autograd;

// Whether a tensor is just data: no transform, subclass, mode or tangent has to see its ops.
bool IsOrdinary(const at::Tensor& tensor) {
  constexpr c10::DispatchKeySet kSpecial(
      {c10::DispatchKey::Functionalize, c10::DispatchKey::ZeroTensor});
  return !at::isTensorSubclassLike(tensor) && !tensor.key_set().has_any(kSpecial) &&
         !tensor.is_nested() && !tensor._fw_grad(0).defined();
}

bool InsideTransform() {
  return c10::impl::tls_is_dispatch_key_included(c10::DispatchKey::FuncTorchDynamicLayerBackMode) ||
         c10::impl::tls_is_dispatch_key_included(c10::DispatchKey::Functionalize);
}

// A bit for each saved tensor that the wanted gradients need. The kernel's first input is grad.
uint32_t Needed(const Op& op, uint32_t wanted) {
  uint32_t inputs = 0;
  for (int i = 0; i < op.backward->outputs; ++i) {
    if (wanted >> i & 1) inputs |= op.backward->reads[i];
  }
  return inputs >> 1;
}

// What a gradient has to look like. The operand itself may not have been saved.
struct Target {
  at::DimVector sizes;
  at::ScalarType type;
  bool on_device;

  explicit Target(const at::Tensor& operand)
      : sizes(operand.sizes()), type(operand.scalar_type()), on_device(!operand.is_cpu()) {}
};
using Targets = c10::SmallVector<Target, NPU_OPS_MAX_OUTPUTS>;

at::Tensor AllocateGradient(const Target& target, const at::Tensor& grad, const Tensors& inputs) {
  // A 0-dim operand from the CPU was used in the compute type. Autograd casts and moves it back.
  const at::ScalarType compute = grad.scalar_type() == at::kDouble ? at::kDouble : at::kFloat;
  const at::ScalarType type = target.on_device ? target.type : compute;
  // Following a dense input's layout keeps the launch flat, for channels_last too.
  for (const at::Tensor& input : inputs) {
    if (input.defined() && input.sizes() == c10::IntArrayRef(target.sizes) &&
        input.is_non_overlapping_and_dense()) {
      return Allocate(target.sizes, input.strides(), type, grad.device());
    }
  }
  return Allocate(target.sizes, std::nullopt, type, grad.device());
}

std::optional<Tensors> TryKernel(const Op& op, const at::Tensor& grad, const Tensors& saved,
                                 const Targets& targets, uint32_t wanted) {
  if (!grad.is_privateuseone() || IsDisabled() || InsideTransform()) return std::nullopt;
  Tensors inputs = {grad};
  const uint32_t needed = Needed(op, wanted);
  for (size_t i = 0; i < saved.size(); ++i)
    inputs.push_back(needed >> i & 1 ? saved[i] : at::Tensor());
  for (at::Tensor& input : inputs) {
    if (!input.defined()) continue;
    if (!IsOrdinary(input) || (at::GradMode::is_enabled() && input.requires_grad()))
      return std::nullopt;
    if (input.is_neg()) input = input.resolve_neg();
  }

  const at::AutoDispatchBelowADInplaceOrView guard;
  Tensors gradients(targets.size()), all = inputs;
  for (size_t i = 0; i < targets.size(); ++i) {
    if (wanted >> i & 1) all.push_back(gradients[i] = AllocateGradient(targets[i], grad, inputs));
  }
  if (const char* reason = Refusal(*op.backward, grad.scalar_type(), all, grad.device())) {
    if (Tracing()) RecordRefusal(std::string(op.backward->name) + " (" + reason + ")");
    return std::nullopt;
  }
  RunKernel(*op.backward, grad.scalar_type(), grad.sizes(), inputs, gradients, grad.device());
  for (const at::Tensor& gradient : gradients) {
    // A sum over an empty axis.
    if (grad.numel() == 0 && gradient.defined()) gradient.copy_(at::zeros({}, gradient.dtype()));
  }
  return gradients;
}

class Backward final : public autograd::Node {
 public:
  Backward(const Op& op, const Tensors& operands) : op_(op) {
    autograd::edge_list edges;
    edges.reserve(operands.size());
    for (const at::Tensor& operand : operands) {
      edges.push_back(autograd::impl::gradient_edge(operand));
      targets_.emplace_back(operand);
    }
    set_next_edges(std::move(edges));
  }

  void SaveOperands(const Tensors& operands, bool in_place) {
    uint32_t wanted = 0;
    for (size_t i = 0; i < operands.size(); ++i) wanted |= should_compute_output(i) << i;
    const uint32_t needed = Needed(op_, wanted);
    for (size_t i = 0; i < operands.size(); ++i) {
      if ((needed >> i & 1) == 0) continue;
      const bool overwritten = in_place && operands[i].is_same(operands[0]);
      saved_[i] = autograd::SavedVariable(overwritten ? operands[i].clone() : operands[i], false);
    }
  }

  void SaveResult(const at::Tensor& result, bool in_place) {
    saved_[0] = autograd::SavedVariable(result, true, in_place && result.is_view());
  }

  std::string name() const override { return op_.node_name; }

  void release_variables() override {
    const std::lock_guard lock(mutex_);
    for (auto& variable : saved_) variable.reset_data();
  }

 private:
  autograd::variable_list apply(autograd::variable_list&& grads) override {
    uint32_t wanted = 0;
    for (size_t i = 0; i < targets_.size(); ++i) wanted |= task_should_compute_output(i) << i;
    Tensors saved;
    {
      const std::lock_guard lock(mutex_);
      for (int i = 1; i < op_.backward->inputs; ++i) {
        saved.push_back(saved_[i - 1].unpack(op_.saves_result ? getptr() : nullptr));
      }
    }
    if (!grads[0].defined() || wanted == 0) return autograd::variable_list(targets_.size());
    auto gradients = TryKernel(op_, grads[0], saved, targets_, wanted);
    if (!gradients) gradients = op_.formula(grads[0], saved, wanted);
    return {std::make_move_iterator(gradients->begin()), std::make_move_iterator(gradients->end())};
  }

  const Op& op_;
  Targets targets_;
  autograd::SavedVariable saved_[NPU_OPS_MAX_INPUTS - 1];
};

class AutogradKernel final : public c10::OperatorKernel {
 public:
  AutogradKernel(const Op& op, const c10::OperatorHandle& handle)
      : op_(op),
        signature_(op, handle.schema()),
        stock_(handle, c10::DispatchKey::AutogradPrivateUse1) {}

  void operator()(const c10::OperatorHandle& handle, c10::DispatchKeySet keys,
                  torch::jit::Stack* stack) {
    bool requires_grad = false, ordinary = !InsideTransform();
    for (const c10::IValue& argument : signature_.Arguments(*stack)) {
      if (!argument.isTensor()) continue;
      const at::Tensor& tensor = argument.toTensor();
      ordinary = ordinary && tensor.defined() && IsOrdinary(tensor);
      requires_grad = requires_grad || (ordinary && tensor.requires_grad());
    }
    if (!ordinary) return stock_.Call(keys, stack);
    if (!requires_grad || !at::GradMode::is_enabled()) return Forward(handle, keys, stack);

    const Tensors operands = signature_.Operands(*stack);
    const c10::Device device = FindOnDevice(operands)->device();
    if (signature_.Refusal(*stack, operands, signature_.Format(operands), device)) {
      return stock_.Call(keys, stack);
    }
    const bool in_place = signature_.in_place();
    if (in_place) autograd::check_inplace(operands[0], true);
    auto node = c10::make_intrusive<Backward>(op_, operands);
    if (!op_.saves_result) node->SaveOperands(operands, in_place);
    Forward(handle, keys, stack);
    const at::Tensor& result = stack->back().toTensor();
    if (in_place) {
      autograd::rebase_history(result, node);
    } else {
      autograd::set_history(result, node);
    }
    if (op_.saves_result) node->SaveResult(result, in_place);
  }

 private:
  void Forward(const c10::OperatorHandle& handle, c10::DispatchKeySet keys,
               torch::jit::Stack* stack) const {
    const at::AutoDispatchBelowAutograd guard;
    handle.redispatchBoxed(keys & c10::after_autograd_keyset, stack);
  }

  const Op& op_;
  const Signature signature_;
  const StockKernel stock_;
};

}  // namespace

void RegisterAutograd(const Op& op, const std::string& name, const std::string& overload) {
  const auto handle = FindOverload(name, overload);
  // torch's own kernel refuses gradients for `out=`, as it should.
  if (Signature(op, handle.schema()).has_out()) return;
  Override(handle, c10::DispatchKey::AutogradPrivateUse1,
           torch::CppFunction::makeFromBoxedFunctor(std::make_unique<AutogradKernel>(op, handle)));
}

std::optional<Tensors> TryBackwardKernel(const Op& op, const at::Tensor& grad, const Tensors& saved,
                                         uint32_t wanted) {
  const char* name = op.backward->name;
  Targets targets;
  for (const at::Tensor& operand : saved) {
    if (!IsOrdinary(operand)) return std::nullopt;
    TORCH_CHECK(operand.device() == grad.device() || (operand.is_cpu() && operand.dim() == 0), name,
                ": the gradient is on ", grad.device(), ", but an operand is on ",
                operand.device());
    TORCH_CHECK(at::is_expandable_to(operand.sizes(), grad.sizes()), name, ": an operand of shape ",
                operand.sizes(), " does not broadcast to the gradient's shape ", grad.sizes());
    targets.emplace_back(operand);
  }
  for (size_t i = 0; i < saved.size(); ++i) {
    if (!IsFormat(targets[i].type)) wanted &= ~(1u << i);
  }
  if (wanted == 0) return Tensors(saved.size());
  return TryKernel(op, grad, saved, targets, wanted);
}

}  // namespace npu_ops
