// From torch's tensors to a launch.
#pragma once

#include <optional>

#include "bridge/op.h"

namespace npu_ops {

std::optional<NpuOpsDType> ToDType(at::ScalarType type);

inline bool IsFormat(at::ScalarType type) {
  return type == at::kFloat || type == at::kHalf || type == at::kBFloat16 || type == at::kDouble;
}

// The first operand that is on an npu, or null.
const at::Tensor* FindOnDevice(c10::ArrayRef<at::Tensor> operands);

// Why `kernel` cannot give results of dtype `format` from these operands, or null if it can.
const char* Refusal(const Kernel& kernel, at::ScalarType format, c10::ArrayRef<at::Tensor> operands,
                    c10::Device device);

// A new tensor; contiguous unless `strides` is given.
at::Tensor Allocate(c10::IntArrayRef sizes, std::optional<c10::IntArrayRef> strides,
                    at::ScalarType type, c10::Device device);

// Runs an elementwise kernel over `shape`, to which all the tensors broadcast. An input on the CPU
// is one value. An output smaller than `shape` receives sums.
void RunKernel(const Kernel& kernel, at::ScalarType format, c10::IntArrayRef shape,
               c10::ArrayRef<at::Tensor> inputs, c10::ArrayRef<at::Tensor> outputs,
               c10::Device device);

// Runs a launch on the backend, and shows it to traces and the profiler.
void Submit(const Launch& launch, c10::Device device);

}  // namespace npu_ops
