// The path from an elementwise aten call to a launch, for every overload of every op.
#include <ATen/ExpandUtils.h>
#include <ATen/TensorIterator.h>

#include "bridge/device.h"
#include "bridge/overlap.h"
#include "bridge/signature.h"

namespace npu_ops {
namespace {

// Whether the result is simply a contiguous tensor of `model`'s shape.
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

// torch's CPU code converts an operand of another dtype first, and the dense copy's strides then
// decide the result's. This stands in for that copy, with no memory behind it.
at::Tensor AsIfConverted(const at::Tensor& operand) {
  // The iterator never reads through the address, but refuses a null one.
  c10::DataPtr address(const_cast<void*>(operand.const_data_ptr()), operand.device());
  c10::Storage nothing(c10::Storage::use_byte_size_t(), 0, std::move(address));
  auto ghost = at::detail::make_tensor<c10::TensorImpl>(
      std::move(nothing), c10::DispatchKeySet(c10::DispatchKey::PrivateUse1), operand.dtype());
  ghost.unsafeGetTensorImpl()->set_sizes_and_strides(
      operand.sizes(), at::infer_dense_strides(operand.sizes(), operand.strides()));
  return ghost;
}

// torch's iterator asks for a channels_last result by memory format, which torch_npu refuses.
// This one asks by strides.
struct AllocatingIterator final : at::TensorIteratorBase {
  at::Tensor result;

  const at::Tensor& maybe_get_output(int64_t) override { return result; }

  void set_output_raw_strided(int64_t index, c10::IntArrayRef sizes, c10::IntArrayRef strides,
                              at::TensorOptions options) override {
    const bool channels_last = options.memory_format_opt() == at::MemoryFormat::ChannelsLast;
    const auto permuted =
        channels_last ? c10::get_channels_last_strides_2d(sizes) : std::vector<int64_t>();
    if (channels_last) strides = permuted;
    result = Allocate(sizes, strides.empty() ? std::nullopt : std::optional(strides),
                      options.dtype().toScalarType(), options.device());
    TensorIteratorBase::set_output_raw_strided(index, sizes, strides, options);
  }
};

// Applies torch's checks, then gives `out` resized, or a new tensor with torch's strides.
at::Tensor PrepareResult(const Op& op, const Tensors& operands, at::ScalarType format,
                         const at::Tensor& out) {
  at::TensorIteratorConfig config;
  config.set_check_mem_overlap(true)
      .allow_cpu_scalars(operands.size() > 1)
      .promote_inputs_to_common_dtype(true)
      .cast_common_dtype_to_outputs(true)
      .enforce_safe_casting_to_output(true)
      .promote_integer_inputs_to_float(op.promotes_integers)
      .add_owned_output(out);
  for (const at::Tensor& operand : operands) {
    const bool converted = operand.scalar_type() != format && operand.is_privateuseone() &&
                           !operand.is_non_overlapping_and_dense() && !operand.is_same(out);
    config.add_owned_const_input(converted ? AsIfConverted(operand) : operand);
  }
  if (out.defined()) return config.build().output();
  AllocatingIterator iterator;
  iterator.build(config);
  return std::move(iterator.result);
}

class ElementwiseKernel final : public c10::OperatorKernel {
 public:
  ElementwiseKernel(const Op& op, const c10::OperatorHandle& handle)
      : op_(op), signature_(op, handle.schema()), stock_(handle, c10::DispatchKey::PrivateUse1) {}

  void operator()(const c10::OperatorHandle&, c10::DispatchKeySet keys, torch::jit::Stack* stack) {
    Tensors operands = signature_.Operands(*stack);
    at::Tensor out;
    if (signature_.has_out()) out = stack->back().toTensor();
    if (signature_.in_place()) out = operands[0];
    const at::Tensor* on_device = FindOnDevice(operands);
    const c10::Device device = (on_device ? *on_device : out).device();

    const at::ScalarType format = signature_.Format(operands);
    if (const char* reason = signature_.Refusal(*stack, operands, format, device)) {
      return stock_.FallBack(reason, keys, stack);
    }
    at::Tensor result = !out.defined() && IsSimple(operands, *on_device)
                            ? Allocate(on_device->sizes(), std::nullopt, format, device)
                            : PrepareResult(op_, operands, format, out);
    TORCH_CHECK(result.device() == device, "Expected all tensors to be on the same device, but ",
                "found at least two devices, ", device, " and ", result.device(), "!");
    for (at::Tensor& operand : operands) {
      if (out.defined() && MayClobber(out, operand)) operand = operand.clone();
    }
    Compute(operands, format, result);
    torch::jit::drop(*stack, signature_.size());
    stack->emplace_back(out.defined() ? std::move(out) : std::move(result));
  }

 private:
  void Compute(const Tensors& operands, at::ScalarType format, const at::Tensor& result) const {
    // A float32 result narrows as it is stored. Any other cast needs it rounded to `format` first.
    const at::ScalarType type = result.scalar_type();
    const bool narrows = format == at::kFloat && (type == at::kHalf || type == at::kBFloat16);
    const at::ScalarType stored = narrows ? type : format;
    if (type == stored && CurrentDevice().IsPlain(result)) {
      return RunKernel(*op_.forward, format, result.sizes(), operands, result, result.device());
    }
    // With a leading axis, because torch_npu copies a one-axis storage over the whole storage of
    // a private format, even into a view.
    const at::Tensor plain =
        Allocate({1, result.numel()}, std::nullopt, stored, result.device()).view(result.sizes());
    RunKernel(*op_.forward, format, result.sizes(), operands, plain, result.device());
    result.copy_(plain);
  }

  const Op& op_;
  const Signature signature_;
  const StockKernel stock_;
};

}  // namespace

void RegisterElementwise(const Op& op, const std::string& name, const std::string& overload) {
  const auto handle = FindOverload(name, overload);
  Override(
      handle, c10::DispatchKey::PrivateUse1,
      torch::CppFunction::makeFromBoxedFunctor(std::make_unique<ElementwiseKernel>(op, handle)));
}

}  // namespace npu_ops
