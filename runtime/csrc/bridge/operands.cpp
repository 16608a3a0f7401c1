#include "bridge/operands.h"

#include <ATen/EmptyTensor.h>
#include <ATen/ExpandUtils.h>
#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_strided.h>
#include <ATen/ops/zeros.h>
#include <ATen/record_function.h>
#include <c10/core/DeviceGuard.h>
#include <c10/util/Load.h>
#include <c10/util/accumulate.h>

#include "bridge/device.h"
#include "launch/tally.h"

namespace npu_ops {
namespace {

// One rounding, straight from the stored type to the compute type.
template <typename Compute>
double ValueAs(const at::Tensor& scalar) {
  const void* data = scalar.const_data_ptr();
  switch (scalar.scalar_type()) {
    case at::kDouble:
      return static_cast<Compute>(c10::load<double>(data));
    case at::kLong:
      return static_cast<Compute>(c10::load<int64_t>(data));
    case at::kUInt64:
      return static_cast<Compute>(c10::load<uint64_t>(data));
    default:
      return static_cast<Compute>(scalar.item().toDouble());
  }
}

void Describe(Operand& operand, const at::Tensor& tensor, c10::IntArrayRef shape) {
  operand.kind = Operand::Kind::kTensor;
  operand.dtype = *ToDType(tensor.scalar_type());
  const c10::IntArrayRef sizes = tensor.sizes(), strides = tensor.strides();
  int axis = 0;
  for (size_t from_end = 1; from_end <= shape.size(); ++from_end) {
    if (shape[shape.size() - from_end] == 1) continue;
    const bool broadcast = from_end > sizes.size() || sizes[sizes.size() - from_end] == 1;
    operand.strides[axis++] = broadcast ? 0 : strides[sizes.size() - from_end];
  }
}

// Throws unless the row suits the kernel, and each operand that is per row is constant along it.
void CheckRow(const Kernel& kernel, c10::IntArrayRef shape, int row_axes,
              c10::ArrayRef<at::Tensor> inputs, c10::ArrayRef<at::Tensor> outputs) {
  TORCH_CHECK(kernel.reduces_rows(), kernel.name, " is no row kernel, so row_axes must be 0");
  TORCH_CHECK(row_axes >= 1 && row_axes <= std::ssize(shape), kernel.name, ": a row of ", row_axes,
              " axes does not fit the shape ", shape);
  const int64_t length = c10::multiply_integers(shape.slice(shape.size() - row_axes));
  TORCH_CHECK(length >= 2, kernel.name, ": a row needs at least 2 elements, and has ", length);
  TORCH_CHECK(!kernel.has_position || length <= 1 << 24, kernel.name,
              ": a float cannot hold each position in a row of ", length, " elements");
  const auto check = [&](c10::ArrayRef<at::Tensor> operands, uint64_t per_row, const char* noun) {
    for (size_t i = 0; i < operands.size(); ++i) {
      const at::Tensor& tensor = operands[i];
      if (!tensor.defined() || !(per_row >> i & 1)) continue;
      for (int axis = -std::min<int>(row_axes, tensor.dim()); axis < 0; ++axis) {
        TORCH_CHECK(tensor.size(axis) == 1 || tensor.stride(axis) == 0, kernel.name, ": ", noun, i,
                    " must have one element for each row, and has the shape ", tensor.sizes());
      }
    }
  };
  check(inputs, kernel.row_wires, "input ");
  check(outputs, kernel.row_outputs, "output ");
}

// Runs a launch on the backend, and shows it to traces and the profiler.
void Submit(const Launch& launch, c10::Device device) {
  const char* name = launch.kernel->name;
  std::unique_ptr<at::RecordFunction> profiled;
  if (auto callbacks = at::getStepCallbacksUnlessEmpty(at::RecordScope::FUNCTION)) {
    profiled = std::make_unique<at::RecordFunction>(std::move(*callbacks));
    profiled->before(std::string("npu_ops::") + name);
  }
  auto cost = CurrentBackend().Run(launch, device.index());
  TallyLaunch(name);
  if (Tracing()) RecordLaunch({name, std::move(cost)});
}

}  // namespace

std::optional<NpuOpsDType> ToDType(at::ScalarType type) {
  static constexpr auto kTable = [] {
    // In the order of NpuOpsDType.
    constexpr at::ScalarType kTypes[] = {at::kFloat,
                                         at::kHalf,
                                         at::kBFloat16,
                                         at::kDouble,
                                         at::kBool,
                                         at::kByte,
                                         at::kChar,
                                         at::kShort,
                                         at::kInt,
                                         at::kLong,
                                         at::kUInt16,
                                         at::kUInt32,
                                         at::kUInt64,
                                         at::kComplexHalf,
                                         at::kComplexFloat,
                                         at::kComplexDouble,
                                         at::kFloat8_e4m3fn,
                                         at::kFloat8_e5m2,
                                         at::kFloat8_e4m3fnuz,
                                         at::kFloat8_e5m2fnuz,
                                         at::kFloat8_e8m0fnu};
    std::array<std::optional<NpuOpsDType>, static_cast<size_t>(at::ScalarType::NumOptions)> table;
    for (size_t i = 0; i < std::size(kTypes); ++i) {
      table[static_cast<size_t>(kTypes[i])] = static_cast<NpuOpsDType>(i);
    }
    return table;
  }();
  return kTable[static_cast<size_t>(type)];
}

const at::Tensor* FindOnDevice(c10::ArrayRef<at::Tensor> operands) {
  for (const at::Tensor& operand : operands) {
    if (operand.defined() && operand.is_privateuseone()) return &operand;
  }
  return nullptr;
}

const char* Refusal(const Kernel& kernel, at::ScalarType result_type,
                    c10::ArrayRef<at::Tensor> inputs, c10::Device device,
                    c10::ArrayRef<at::Tensor> outputs) {
  if (!IsResultType(result_type)) return kNotFloatingReason;
  c10::SmallVector<NpuOpsDType, NPU_OPS_MAX_INPUTS + 1> dtypes = {*ToDType(result_type)};
  for (const auto& operands : {inputs, outputs}) {
    for (const at::Tensor& operand : operands) {
      if (!operand.defined()) continue;
      const auto dtype = ToDType(operand.scalar_type());
      if (!dtype || *dtype > NPU_OPS_UINT64) return "an operand's dtype has no arithmetic";
      if (!operand.is_cpu()) dtypes.push_back(*dtype);
    }
  }
  return CurrentBackend().Refusal(kernel, dtypes, device.index());
}

at::Tensor Allocate(c10::IntArrayRef sizes, std::optional<c10::IntArrayRef> strides,
                    at::ScalarType type, c10::Device device) {
  if (!CurrentDevice().IsEmbedded()) {
    const auto options = at::dtype(type).device(device);
    return strides ? at::empty_strided(sizes, *strides, options) : at::empty(sizes, options);
  }
  // Skipping the dispatcher is a fair share of a small call.
  static c10::Allocator* const allocator = c10::GetAllocator(c10::kPrivateUse1);
  static const auto* const devices = c10::impl::getDeviceGuardImpl(c10::kPrivateUse1);
  c10::OptionalDeviceGuard on_device;
  if (device != devices->getDevice()) on_device.reset_device(device);
  constexpr c10::DispatchKeySet kKeys(c10::DispatchKey::PrivateUse1);
  return strides ? at::detail::empty_strided_generic(sizes, *strides, allocator, kKeys, type)
                 : at::detail::empty_generic(sizes, allocator, kKeys, type, std::nullopt);
}

at::DimVector DenseStrides(const at::Tensor& tensor) {
  if (tensor.is_non_overlapping_and_dense()) return at::DimVector(tensor.strides());
  return at::DimVector(c10::IntArrayRef(at::infer_dense_strides(tensor.sizes(), tensor.strides())));
}

// Not torch's computeStorageNbytes, whose call is a fair share of a small launch.
bool IsInsideStorage(const at::Tensor& tensor) {
  const c10::IntArrayRef sizes = tensor.sizes(), strides = tensor.strides();
  size_t needed = tensor.storage_offset() + 1;
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    if (sizes[axis] == 0) return true;
    needed += (sizes[axis] - 1) * strides[axis];
  }
  const c10::Storage& storage = tensor.unsafeGetTensorImpl()->unsafe_storage();
  return storage && needed * tensor.itemsize() <= storage.nbytes() && storage.data() != nullptr;
}

void CheckOperand(const Kernel& kernel, const at::Tensor& tensor, c10::IntArrayRef shape,
                  c10::Device device) {
  TORCH_CHECK(IsUsableOn(tensor, device),
              "Expected all tensors to be on the same device, but found at least two devices, ",
              device, " and ", tensor.device(), "!");
  TORCH_CHECK(at::is_expandable_to(tensor.sizes(), shape), kernel.name, ": an operand of shape ",
              tensor.sizes(), " does not broadcast to the shape ", shape);
  TORCH_CHECK(IsInsideStorage(tensor), kernel.name, ": a tensor of shape ", tensor.sizes(),
              " does not fit its storage of ", tensor.storage().nbytes(),
              " bytes. Restore the storage that was freed or shrunk before this call.");
}

void RunKernel(const Kernel& kernel, at::ScalarType result_type, c10::IntArrayRef shape,
               c10::ArrayRef<at::Tensor> inputs, c10::ArrayRef<at::Tensor> outputs,
               c10::ArrayRef<double> attributes, c10::Device device, int row_axes) {
  Launch launch(kernel);
  TORCH_CHECK(std::ssize(inputs) == kernel.inputs && std::ssize(outputs) == kernel.outputs &&
                  std::ssize(attributes) >= kernel.attributes,
              kernel.name, " takes ", kernel.inputs, " inputs, ", kernel.outputs, " outputs and ",
              kernel.attributes, " attributes");
  uint32_t wanted = 0;
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!outputs[i].defined()) continue;
    TORCH_CHECK(!outputs[i].is_cpu(), "Expected all tensors to be on the same device, but found ",
                "at least two devices, ", device, " and cpu!");
    CheckOperand(kernel, outputs[i], shape, device);
    wanted |= 1u << i;
  }
  TORCH_CHECK(kernel.only_outputs == 0 || kernel.only_outputs == wanted, kernel.name,
              " was built for another set of outputs");
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i].defined()) {
      CheckOperand(kernel, inputs[i], shape, device);
    } else {
      TORCH_CHECK(!(kernel.InputsOf(wanted) >> i & 1), kernel.name, ": input ", i, " is missing");
    }
  }
  if (kernel.reduces_rows() || row_axes != 0) CheckRow(kernel, shape, row_axes, inputs, outputs);
  if (std::ranges::count(shape, 0) > 0) return;

  std::copy_n(attributes.begin(), kernel.attributes, launch.attributes.begin());
  launch.result_type = *ToDType(result_type);
  launch.rank = 0;
  for (auto size = shape.rbegin(); size != shape.rend(); ++size) {
    if (*size != 1) launch.sizes[launch.rank++] = *size;
    if (size - shape.rbegin() < row_axes) launch.row_axes = launch.rank;
  }
  // Outputs first: writing to a copy-on-write tensor moves its data, and it may be an input too.
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!outputs[i].defined()) continue;
    Describe(launch.outputs[i], outputs[i], shape);
    launch.outputs[i].data = outputs[i].mutable_data_ptr();
  }
  Tensors plain_copies;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const at::Tensor* input = &inputs[i];
    if (!input->defined()) continue;
    Operand& operand = launch.inputs[i];
    if (input->is_cpu()) {
      operand.kind = Operand::Kind::kScalar;
      operand.dtype = result_type == at::kDouble ? NPU_OPS_FLOAT64 : NPU_OPS_FLOAT32;
      operand.value = result_type == at::kDouble ? ValueAs<double>(*input) : ValueAs<float>(*input);
      continue;
    }
    if (!CurrentDevice().IsPlain(*input)) {
      plain_copies.push_back(
          Allocate(input->sizes(), std::nullopt, input->scalar_type(), device).copy_(*input));
      input = &plain_copies.back();
    }
    Describe(operand, *input, shape);
    operand.data = const_cast<void*>(input->const_data_ptr());
  }
  Simplify(launch);
  Submit(launch, device);
}

const char* TryKernel(const Kernel& kernel, at::ScalarType result_type, c10::IntArrayRef shape,
                      Tensors inputs, const Tensors& outputs, c10::ArrayRef<double> attributes,
                      int row_axes) {
  const at::Tensor* on_device = FindOnDevice(outputs);
  TORCH_CHECK(on_device && std::ssize(outputs) == kernel.outputs, kernel.name, " takes ",
              kernel.outputs, " outputs, of which one at least must be an npu tensor");
  const c10::Device device = on_device->device();
  uint32_t wanted = 0;
  for (size_t i = 0; i < outputs.size(); ++i) wanted |= outputs[i].defined() << i;
  const uint32_t needed = kernel.InputsOf(wanted);

  const at::AutoDispatchBelowADInplaceOrView guard;
  for (int i = 0; i < std::min<int>(inputs.size(), kernel.inputs); ++i) {
    if ((needed >> i & 1) == 0) inputs[i].reset();
    if (!inputs[i].defined() || !inputs[i].is_neg()) continue;
    CheckOperand(kernel, inputs[i], shape, device);
    inputs[i] = inputs[i].resolve_neg();
  }
  if (const char* reason = Refusal(kernel, result_type, inputs, device, outputs)) return reason;
  RunKernel(kernel, result_type, shape, inputs, outputs, attributes, device, row_axes);
  const bool sums_nothing = std::ranges::count(shape, 0) > 0;
  for (const at::Tensor& output : outputs) {
    if (sums_nothing && output.defined()) output.copy_(at::zeros({}, output.dtype()));
  }
  return nullptr;
}

void RunFill(const Kernel& kernel, const at::Tensor& result) {
  CheckOperand(kernel, result, result.sizes(), result.device());
  TORCH_INTERNAL_ASSERT(result.is_non_overlapping_and_dense());
  if (result.numel() == 0) return;
  Launch launch(kernel);
  launch.result_type = NPU_OPS_FLOAT32;
  launch.rank = 1;
  launch.sizes[0] = result.numel();
  Operand& output = launch.outputs[0];
  output.kind = Operand::Kind::kTensor;
  output.dtype = *ToDType(result.scalar_type());
  output.data = result.mutable_data_ptr();
  output.strides[0] = 1;
  Submit(launch, result.device());
}

}  // namespace npu_ops
