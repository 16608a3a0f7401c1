#include "bridge/results.h"

#include <ATen/ExpandUtils.h>
#include <ATen/TensorIterator.h>
#include <ATen/ops/empty.h>

#include <bit>
#include <set>

#include "bridge/device.h"
#include "bridge/ignore_warnings.h"
#include "bridge/operands.h"
#include "torch_compat.h"

namespace npu_ops {
namespace {

// Whether a result is simply a contiguous tensor of `model`'s shape.
bool IsSimple(const Tensors& operands, const at::Tensor& model) {
  for (const at::Tensor& operand : operands) {
    if (operand.is_cpu() && operand.dim() == 0) {
      // Beside a number, torch lets the strides of axes of size 1 show in the result.
      if (model.dim() > 1 && std::ranges::count(model.sizes(), 1) > 0) return false;
    } else if (operand.device() != model.device() || operand.sizes() != model.sizes() ||
               !operand.is_contiguous()) {
      return false;
    }
  }
  return model.numel() > 0;
}

// Stands in for a tensor before torch's iterator, with no memory behind it.
at::Tensor Ghost(c10::IntArrayRef sizes, c10::IntArrayRef strides, at::ScalarType type,
                 c10::Device device) {
  // The iterator never reads through the address, but refuses a null one.
  alignas(16) static char nowhere;
  c10::Storage nothing(c10::Storage::use_byte_size_t(), 0, c10::DataPtr(&nowhere, device));
  auto ghost = at::detail::make_tensor<c10::TensorImpl>(
      std::move(nothing), c10::DispatchKeySet(c10::DispatchKey::PrivateUse1),
      c10::scalarTypeToTypeMeta(type));
  ghost.unsafeGetTensorImpl()->set_sizes_and_strides(sizes, strides);
  return ghost;
}

// torch's iterator asks for a channels_last result by memory format, which torch_npu refuses.
// This one asks by strides.
struct AllocatingIterator final : compat::AllocatingIteratorBase {
  explicit AllocatingIterator(bool contiguous) : contiguous(contiguous) {}

  const bool contiguous;
  at::Tensor result;

  const at::Tensor& maybe_get_output(int64_t) override { return result; }

  void AllocateOutput(int64_t, c10::IntArrayRef sizes, c10::IntArrayRef strides,
                      at::TensorOptions options) override {
    const bool channels_last = options.memory_format_opt() == at::MemoryFormat::ChannelsLast;
    const auto permuted =
        channels_last ? c10::get_channels_last_strides_2d(sizes) : std::vector<int64_t>();
    if (channels_last) strides = permuted;
    result = Allocate(sizes, contiguous || strides.empty() ? std::nullopt : std::optional(strides),
                      options.dtype().toScalarType(), options.device());
  }
};

at::TensorIteratorConfig& Promoting(at::TensorIteratorConfig& config, bool casts_to_out) {
  return config.set_check_mem_overlap(true)
      .promote_inputs_to_common_dtype(true)
      .cast_common_dtype_to_outputs(casts_to_out)
      .enforce_safe_casting_to_output(casts_to_out);
}

at::Tensor PrepareByIterator(const Call& call, std::optional<at::ScalarType> fixed,
                             const at::Tensor& out) {
  if (!out.defined()) {
    const at::Tensor& model = *FindOnDevice(call.operands);
    if (IsSimple(call.operands, model)) {
      return Allocate(model.sizes(), std::nullopt, fixed.value_or(call.result_type), call.device);
    }
  }
  at::TensorIteratorConfig config;
  Promoting(config, !fixed)
      .allow_cpu_scalars(call.operands.size() > 1)
      .promote_integer_inputs_to_float(call.overload.op.promotes_integers)
      .add_owned_output(out);
  if (fixed && !out.defined()) config.declare_static_dtype(*fixed);
  // torch's iterator takes at most one operand from the CPU, so any more pose as the device's.
  int from_cpu = 0;
  for (const at::Tensor& operand : call.operands) {
    const bool converted =
        ConvertingChangesStrides(operand, call.result_type) && !operand.is_same(out);
    if (operand.is_cpu() && operand.dim() == 0 && ++from_cpu > 1 && call.operands.size() > 2) {
      config.add_owned_const_input(Ghost({}, {}, call.result_type, call.device));
    } else if (converted) {
      config.add_owned_const_input(
          Ghost(operand.sizes(), DenseStrides(operand), operand.scalar_type(), operand.device()));
    } else {
      config.add_owned_const_input(operand);
    }
  }
  if (out.defined()) return config.build().output();
  AllocatingIterator iterator(call.overload.makes_contiguous);
  iterator.build(config);
  return std::move(iterator.result);
}

// A result follows the first operand of its shape. npu_ops/_ops/custom.py has the same rule.
at::Tensor PrepareLikeOperand(const Call& call, at::ScalarType type, const at::Tensor& out) {
  at::DimVector shape(call.operands[0].sizes());
  for (const at::Tensor& operand : call.operands) {
    if (operand.sizes() != c10::IntArrayRef(shape))
      shape = at::infer_size_dimvector(shape, operand.sizes());
  }
  const auto model = std::ranges::find(call.operands, c10::IntArrayRef(shape), &at::Tensor::sizes);
  const at::DimVector strides = call.overload.makes_contiguous || model == call.operands.end()
                                    ? c10::contiguous_strides(shape)
                                    : DenseStrides(*model);
  if (!out.defined()) return Allocate(shape, strides, type, call.device);

  for (const at::Tensor& operand : call.operands) {
    CheckOperand(*call.overload.op.forward, operand, shape, call.device);
  }
  at::TensorIteratorConfig config;
  Promoting(config, true)
      .add_owned_output(out)
      .add_owned_const_input(Ghost(shape, strides, type, call.device));
  return config.build().output();
}

}  // namespace

Tensors PrepareResults(const Call& call) {
  const Op& op = call.overload.op;
  const at::Tensor none;
  Tensors results;
  for (size_t i = 0; i < op.results.size(); ++i) {
    const at::Tensor& out = call.outs.empty() ? none : call.outs[i];
    const at::DimVector sizes_before(out.defined() ? out.sizes() : c10::IntArrayRef());
    results.push_back(op.custom || (op.keeps_strides && !out.defined())
                          ? PrepareLikeOperand(call, op.results[i].value_or(call.result_type), out)
                          : PrepareByIterator(call, op.results[i], out));
    // torch_npu resizes an `out` from sizes alone, even for an op that it leaves to the CPU.
    if (out.defined() && !CurrentDevice().IsEmbedded() &&
        out.sizes() != c10::IntArrayRef(sizes_before)) {
      out.unsafeGetTensorImpl()->empty_tensor_restride(at::MemoryFormat::Contiguous);
    }
  }
  return results;
}

void Rehearse(const Call& call, c10::ArrayRef<c10::IValue> arguments) {
  // A loop repeats its calls, so those that passed are remembered.
  using Key = c10::SmallVector<int64_t, 16>;
  constexpr size_t kRemembered = 256;
  thread_local std::set<Key> passed;
  Key key = {reinterpret_cast<intptr_t>(&call.overload), int64_t(call.result_type)};
  for (const double value : call.attributes) key.push_back(std::bit_cast<int64_t>(value));
  for (const Tensors* tensors : {&call.operands, &call.outs}) {
    for (const at::Tensor& tensor : *tensors) {
      key.push_back(2 * int64_t(tensor.scalar_type()) + (tensor.dim() == 0));
    }
  }
  if (passed.contains(key)) return;

  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::DispatchKey::AutocastCPU);
  const IgnoreWarnings about_resizing;
  torch::jit::Stack stack(arguments.begin(), arguments.end());
  for (c10::IValue& value : stack) {
    if (!value.isTensor()) continue;
    const at::Tensor& tensor = value.toTensor();
    if (!tensor.defined() || tensor.unsafeGetTensorImpl()->is_wrapped_number()) continue;
    const at::DimVector one_element(tensor.dim() == 0 ? 0 : 1, 1);
    value = at::empty(one_element, tensor.scalar_type()).fill_(1);
  }
  // The real call reports mistakes in shapes, so here the tensor that is overwritten always fits.
  const auto has_axes = [](const at::Tensor& operand) { return operand.dim() > 0; };
  if (call.overload.in_place && !has_axes(call.operands[0]) &&
      std::ranges::any_of(call.operands, has_axes)) {
    return;
  }
  call.overload.handle.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), &stack);
  if (passed.size() == kRemembered) passed.clear();
  passed.insert(std::move(key));
}

}  // namespace npu_ops
