// The kernels that ours have replaced, for the calls that ours cannot serve.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include "torch_compat.h"

namespace npu_ops {

// Tells open traces that other code runs in place of a kernel, and why.
void TraceRefusal(std::string_view name, std::string_view reason);

// The same for an aten op that then runs on the device's stock kernel.
void TraceFallback(const std::string& name, std::string_view reason);
void TraceFallback(const c10::OperatorHandle& handle, const char* reason);

// The kernel that an overload had for a dispatch key when this was made.
class StockKernel {
 public:
  StockKernel(const c10::OperatorHandle& handle, c10::DispatchKey key)
      : handle_(handle), kernel_(compat::GetComputedKernel(handle, key)) {}

  void Call(c10::DispatchKeySet keys, torch::jit::Stack* stack) const {
    kernel_.callBoxed(handle_, keys, stack);
  }

  // Calls it in place of a kernel of ours, and tells open traces why.
  void FallBack(const char* reason, c10::DispatchKeySet keys, torch::jit::Stack* stack) const;

 private:
  c10::OperatorHandle handle_;
  compat::ComputedKernel kernel_;
};

inline constexpr char kDisabledReason[] = "inside npu_ops.disabled()";

}  // namespace npu_ops
