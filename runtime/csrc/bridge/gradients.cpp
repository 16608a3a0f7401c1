#include "bridge/gradients.h"

#include <ATen/ExpandUtils.h>
#include <ATen/TensorSubclassLikeUtils.h>
#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/zeros.h>

#include "bridge/device.h"
#include "bridge/operands.h"
#include "bridge/stock.h"

namespace npu_ops {
namespace {

const at::Tensor& FirstDefined(const Tensors& tensors) {
  return *std::ranges::find_if(tensors, &at::Tensor::defined);
}

at::Tensor AllocateGradient(const Target& target, const Tensors& inputs, c10::Device device) {
  const c10::IntArrayRef sizes = C10_AS_INTARRAYREF_SLOW(target.sizes);
  // On a card, torch's formulas end in kernels of torch_npu, whose results are contiguous.
  if (!CurrentDevice().IsEmbedded()) return Allocate(sizes, std::nullopt, target.type, device);
  // Following a dense input's layout keeps the launch flat, for channels_last too.
  for (const at::Tensor& input : inputs) {
    if (input.defined() && input.sizes() == sizes && input.is_non_overlapping_and_dense()) {
      return Allocate(sizes, input.strides(), target.type, device);
    }
  }
  return Allocate(sizes, std::nullopt, target.type, device);
}

// A hook or an assignment to `.data` can have changed a tensor since the forward call. The formulas
// then give whatever torch's would: a broadcast, or an error.
bool StillFits(const GradientRequest& request, const Tensors& inputs) {
  const at::Tensor& grad = FirstDefined(request.upstream);
  const auto fits = [&](const at::Tensor& input) {
    return !input.defined() ||
           (IsUsableOn(input, grad.device()) && at::is_expandable_to(input.sizes(), grad.sizes()));
  };
  const auto sums = [&](const std::optional<Target>& target) {
    return !target || (IsResultType(target->type) &&
                       at::is_expandable_to(c10::SymIntArrayRef(target->sizes), grad.sym_sizes()));
  };
  return grad.is_privateuseone() && std::ranges::all_of(inputs, fits) &&
         std::ranges::all_of(request.targets, sums);
}

std::optional<Tensors> OnKernel(const GradientRequest& request) {
  const Op& op = *request.op;
  if (op.backward == nullptr) return std::nullopt;
  Tensors inputs = request.upstream;
  inputs.append(request.saved);
  if (!KernelMayRead(inputs) || !StillFits(request, inputs)) return std::nullopt;
  const at::Tensor& grad = FirstDefined(request.upstream);
  const at::AutoDispatchBelowADInplaceOrView guard;
  Tensors gradients;
  for (const auto& target : request.targets) {
    gradients.push_back(target ? AllocateGradient(*target, inputs, grad.device()) : at::Tensor());
  }
  for (size_t i = 0; i < request.upstream.size(); ++i) {
    if (!inputs[i].defined()) inputs[i] = at::zeros({}, at::kFloat);  // nothing used that result
  }
  const char* reason = TryKernel(*op.backward, request.result_type, grad.sizes(), std::move(inputs),
                                 gradients, request.attributes);
  if (reason == nullptr) return gradients;
  TraceRefusal(op.backward->name, reason);
  return std::nullopt;
}

}  // namespace

bool IsOrdinary(const at::Tensor& tensor) {
  constexpr c10::DispatchKeySet kSpecial(
      {c10::DispatchKey::Functionalize, c10::DispatchKey::ZeroTensor});
  const bool may_have_tangent = tensor.unsafeGetTensorImpl()->autograd_meta() != nullptr;
  return !at::isTensorSubclassLike(tensor) && !tensor.key_set().has_any(kSpecial) &&
         !tensor.is_nested() && !(may_have_tangent && tensor._fw_grad(0).defined());
}

bool InsideTransform() {
  return c10::impl::tls_is_dispatch_key_included(c10::DispatchKey::FuncTorchDynamicLayerBackMode) ||
         c10::impl::tls_is_dispatch_key_included(c10::DispatchKey::Functionalize);
}

bool KernelMayRead(const Tensors& inputs) {
  const auto is_just_data = [](const at::Tensor& input) {
    return !input.defined() ||
           (IsOrdinary(input) && !(at::GradMode::is_enabled() && input.requires_grad()));
  };
  return !IsDisabled() && !InsideTransform() && std::ranges::all_of(inputs, is_just_data);
}

Tensors ComputeGradients(GradientRequest request) {
  if (std::ranges::none_of(request.upstream, &at::Tensor::defined) ||
      std::ranges::none_of(request.targets, &std::optional<Target>::has_value)) {
    return Tensors(request.targets.size());
  }
  if (auto gradients = OnKernel(request)) return *std::move(gradients);

  const Kernel& kernel = *request.op->forward;
  for (at::Tensor& tensor : request.saved) {
    if (!tensor.defined()) continue;
    if (tensor.is_cpu() && tensor.dim() == 0) {
      // A tracer's graph may hold it as a number, perhaps symbolic, which only arithmetic accepts.
      tensor = at::ones({}, at::promote_types(request.result_type, at::kFloat)).mul(tensor);
    } else if (IsOrdinary(tensor)) {
      CheckOperand(kernel, tensor, tensor.sizes(), tensor.device());
    }
  }
  return request.op->formulas(request);
}

}  // namespace npu_ops
