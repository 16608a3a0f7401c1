// From torch's tensors to a launch.
#pragma once

#include <optional>

#include "bridge/op.h"

namespace npu_ops {

std::optional<NpuOpsDType> ToDType(at::ScalarType type);

inline bool IsResultType(at::ScalarType type) {
  return type == at::kFloat || type == at::kHalf || type == at::kBFloat16 || type == at::kDouble;
}

inline constexpr char kNotFloatingReason[] = "the result is not a real floating-point type";

// The first operand that is on an npu, or null.
const at::Tensor* FindOnDevice(c10::ArrayRef<at::Tensor> operands);

// Why `kernel` cannot give results of `result_type` from these operands, or null if it can.
const char* Refusal(const Kernel& kernel, at::ScalarType result_type,
                    c10::ArrayRef<at::Tensor> inputs, c10::Device device,
                    c10::ArrayRef<at::Tensor> outputs = {});

// A new tensor; contiguous unless `strides` is given.
at::Tensor Allocate(c10::IntArrayRef sizes, std::optional<c10::IntArrayRef> strides,
                    at::ScalarType type, c10::Device device);

// The strides that `empty_like` gives.
at::DimVector DenseStrides(const at::Tensor& tensor);

// A 0-dim tensor on the CPU is one value, which serves on any device.
inline bool IsUsableOn(const at::Tensor& tensor, c10::Device device) {
  return tensor.device() == device || (tensor.is_cpu() && tensor.dim() == 0);
}

bool IsInsideStorage(const at::Tensor& tensor);

// Throws unless the tensor's device, shape and storage let it take part in a launch over `shape`.
void CheckOperand(const Kernel& kernel, const at::Tensor& tensor, c10::IntArrayRef shape,
                  c10::Device device);

// These are the only ways to a backend, and they check every tensor first.

// Runs a kernel over `shape`. An output smaller than that receives sums.
// For a row kernel, the last `row_axes` axes of the shape are the row.
void RunKernel(const Kernel& kernel, at::ScalarType result_type, c10::IntArrayRef shape,
               c10::ArrayRef<at::Tensor> inputs, c10::ArrayRef<at::Tensor> outputs,
               c10::ArrayRef<double> attributes, c10::Device device, int row_axes = 0);

// The same for any tensors: it asks the backend first, and returns its reason if that refuses.
// An undefined output is not wanted, and inputs that only such outputs read are passed over.
const char* TryKernel(const Kernel& kernel, at::ScalarType result_type, c10::IntArrayRef shape,
                      Tensors inputs, const Tensors& outputs, c10::ArrayRef<double> attributes,
                      int row_axes = 0);

// Runs a fill kernel over a dense tensor.
void RunFill(const Kernel& kernel, const at::Tensor& result);

}  // namespace npu_ops
