// Runs any op that has no npu kernel with torch's CPU code, on the same memory.
#include "embedded/fallback.h"

#include <ATen/SDPBackend.h>
#include <ATen/native/transformers/attention.h>
#include <ATen/ops/_fused_sdp_choice_native.h>
#include <torch/csrc/autograd/forward_grad.h>
#include <torch/library.h>

#include <span>

#include "embedded/block_cache.h"
#include "embedded/device.h"
#include "embedded/host_aliases.h"
#include "embedded/library.h"
#include "embedded/map_tensors.h"
#include "embedded/work.h"
#include "launch/tally.h"
#include "launch/trace.h"

namespace npu_ops::embedded {
namespace {

// For a device without its own kernel, torch gives these a composite one that is slower than the
// CPU's, rounds differently, or only raises.
constexpr const char* kPreferCpuKernel[] = {
    "_convolution",
    "convolution",
    "convolution_backward",
    "native_group_norm",
    "native_layer_norm",
    "native_channel_shuffle",
    "addr",
    "addr.out",
    "linalg__powsum",
    "mish_backward",
    "silu_backward",
};

// A card runs these in half precision, which the CPU refuses. Each ends in its one `out` argument.
constexpr const char* kWidenedOps[] = {
    "_upsample_bicubic2d_aa.out",
    "_upsample_bicubic2d_aa_backward.grad_input",
    "_upsample_bilinear2d_aa.out",
    "_upsample_bilinear2d_aa_backward.grad_input",
    "avg_pool3d.out",
    "avg_pool3d_backward.grad_input",
};

// What nn.TransformerEncoder calls once it has packed a padded batch into a nested tensor.
constexpr const char* kNestedOps[] = {
    "_native_multi_head_attention",
    "_transformer_encoder_layer_fwd",
    "add.Tensor",
    "gelu",
    "linear",
    "native_dropout",
    "native_layer_norm",
    "relu",
    "to_padded_tensor",
};

bool IsWritten(const c10::Argument& argument) {
  return argument.alias_info() != nullptr && argument.alias_info()->isWrite();
}

// What an accelerator reads from the host: numbers, indices and sequence lengths.
bool MayBeOnHost(const c10::Argument& argument, const at::Tensor& tensor) {
  if (!tensor.is_cpu() || IsWritten(argument)) return false;
  const std::string& name = argument.name();
  return tensor.dim() == 0 || name == "input_lengths" || name == "target_lengths" ||
         (name == "indices" && argument.type()->kind() == c10::ListType::Kind);
}

bool IsGenerator(const c10::Argument& argument) {
  const auto* optional = argument.type()->castRaw<c10::OptionalType>();
  return optional != nullptr && optional->getElementType()->kind() == c10::GeneratorType::Kind;
}

c10::IValue ToHost(const c10::FunctionSchema& schema, const c10::Argument& argument,
                   const c10::IValue& value, HostAliases& aliases) {
  if (value.isGenerator()) return NextHostGenerator(value.toGenerator());
  if (value.isNone() && IsGenerator(argument)) {
    return NextHostGenerator(DefaultGenerator(aliases.device().index()));
  }
  if (value.isDevice() && value.toDevice().is_privateuseone()) return c10::Device(c10::kCPU);
  return MapTensors(value, [&](const at::Tensor& tensor) {
    TORCH_CHECK(
        !tensor.defined() || tensor.device() == aliases.device() || MayBeOnHost(argument, tensor),
        "Expected all tensors to be on the same device, but found at least two devices, ",
        aliases.device(), " and ", tensor.device(), "! Move the argument '", argument.name(),
        "' of ", schema.name(), " with .to(\"", aliases.device(), "\").");
    return aliases.ToHost(tensor);
  });
}

void RunOnce(const c10::OperatorHandle& op, torch::jit::Stack& stack, c10::DispatchKey cpu_key) {
  const c10::FunctionSchema& schema = op.schema();
  const size_t count = schema.arguments().size();
  const c10::ArrayRef<c10::IValue> arguments = torch::jit::last(stack, count);
  HostAliases aliases(DeviceOfCall(arguments));
  const OnDevice on_device(aliases.device().index());
  torch::jit::Stack host;
  host.reserve(count);
  for (size_t i = 0; i < count; ++i) {
    host.push_back(ToHost(schema, schema.arguments()[i], arguments[i], aliases));
  }
  {
    // The CPU code's inner calls are no business of an enclosing torch.autocast("cpu").
    const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::DispatchKey::AutocastCPU);
    op.redispatchBoxed(c10::DispatchKeySet(cpu_key), &host);
  }
  aliases.WriteBack();
  torch::jit::drop(stack, count);
  for (c10::IValue& result : host) {
    if (result.isTensor()) {
      stack.emplace_back(aliases.MoveToDevice(std::move(result).toTensor()));
    } else {
      stack.push_back(MapTensors(result, [&](const at::Tensor& t) { return aliases.ToDevice(t); }));
    }
  }
}

// torch's CPU allocator has no exception type of its own.
bool IsHostOutOfMemory(const c10::Error& error) {
  return error.msg().find("DefaultCPUAllocator: ") != std::string::npos;
}

template <c10::DispatchKey cpu_key>
void Fallback(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  TORCH_CHECK_NOT_IMPLEMENTED(op.hasComputedKernelForDispatchKey(cpu_key), op.operator_name(),
                              " cannot run on the embedded npu device: it has neither an npu "
                              "kernel nor a CPU kernel to fall back to.");
  NoteFallback(op.operator_name());
  RunOnHost(op, *stack, cpu_key);
}

template <c10::DispatchKey cpu_key = c10::DispatchKey::CPU>
torch::CppFunction FallbackKernel() {
  return torch::CppFunction::makeFromBoxedFunction<Fallback<cpu_key>>();
}

void WidenedFallback(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const auto arguments = std::span(*stack).last(op.schema().arguments().size());
  const at::Tensor out = stack->back().toTensor();
  const auto differs = [&](const at::Tensor& t) { return t.dtype() != out.dtype(); };
  if (!c10::isReducedFloatingType(out.scalar_type()) ||
      AnyTensor(torch::jit::last(*stack, arguments.size()), differs)) {
    return Fallback<c10::DispatchKey::CPU>(op, stack);
  }
  for (c10::IValue& argument : arguments) {
    argument = MapTensors(argument, [](const at::Tensor& t) { return t.to(at::kFloat); });
  }
  Fallback<c10::DispatchKey::CPU>(op, stack);
  const at::Tensor wide = stack->back().toTensor();
  stack->back() = out.resize_(wide.sizes()).copy_(wide);
}

// As on a card, npu indices may say where to write in a CPU tensor.
void IndexPut(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const auto arguments = std::span(*stack).last(op.schema().arguments().size());
  const at::Tensor &self = arguments[0].toTensor(), &values = arguments[2].toTensor();
  if (!self.is_cpu() || !(values.is_cpu() || values.dim() == 0)) {
    return Fallback<c10::DispatchKey::CPU>(op, stack);
  }
  for (c10::IValue& argument : arguments) {
    argument = MapTensors(argument, [](const at::Tensor& t) { return t.defined() ? t.cpu() : t; });
  }
  op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), stack);
}

// The CPU's choice looks only at shapes and dtypes. But its fused kernel has no forward mode, so
// there, and under torch.func, the device keeps to the composition, unless that would refuse a
// mask beside `is_causal`.
int64_t ChooseAttention(const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
                        const std::optional<at::Tensor>& mask, double dropout, bool is_causal,
                        std::optional<double> scale, bool grouped) {
  const bool transformed =
      torch::autograd::ForwardADLevel::try_get_by_idx(0) ||
      c10::impl::tls_is_dispatch_key_included(c10::DispatchKey::FuncTorchDynamicLayerBackMode);
  if (transformed && !(mask && is_causal)) return static_cast<int64_t>(at::SDPBackend::math);
  return at::native::_fused_sdp_choice_cpp(query, key, value, mask, dropout, is_causal, scale,
                                           grouped);
}

}  // namespace

void NoteFallback(const c10::OperatorName& name) {
  TallyFallback();
  if (Tracing()) RecordFallback(c10::toString(name));
}

void RunOnHost(const c10::OperatorHandle& op, torch::jit::Stack& stack, c10::DispatchKey cpu_key) {
  const Work work(op, torch::jit::last(stack, op.schema().arguments().size()));
  for (bool first = true;; first = false) {
    try {
      RunOnce(op, stack, cpu_key);
      return work.Finish(torch::jit::last(stack, op.schema().returns().size()));
    } catch (const c10::Error& error) {
      if (!IsHostOutOfMemory(error)) throw;
      // An op that writes to its operands may be half done, so it cannot run again.
      const bool retry = BlockCache::ReleaseAll() && first && !op.schema().is_mutable();
      TORCH_CHECK_WITH(OutOfMemoryError, retry, "NPU out of memory in ", op.operator_name(), ": ",
                       error.msg());
    }
  }
}

void RegisterFallback() {
  NewLibrary("_", c10::DispatchKey::PrivateUse1).fallback(FallbackKernel());
  torch::Library& aten = NewLibrary("aten", c10::DispatchKey::PrivateUse1);
  for (const char* name : kPreferCpuKernel) aten.impl(name, FallbackKernel());
  for (const char* name : kWidenedOps) {
    aten.impl(name, torch::CppFunction::makeFromBoxedFunction<WidenedFallback>());
  }
  aten.impl("_index_put_impl_", torch::CppFunction::makeFromBoxedFunction<IndexPut>());
  torch::Library& nested = NewLibrary("aten", c10::DispatchKey::NestedTensorPrivateUse1);
  for (const char* name : kNestedOps) {
    nested.impl(name, FallbackKernel<c10::DispatchKey::NestedTensorCPU>());
  }
  at::native::_fused_sdp_choice_stub.set_privateuse1_dispatch_ptr(ChooseAttention);
}

}  // namespace npu_ops::embedded
