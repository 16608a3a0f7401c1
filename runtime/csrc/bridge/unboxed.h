// Boxing a tensor that only Python holds takes the GIL twice, which is a fair share of a small
// call. So an overload that takes nothing but one or two operands is served without a stack.
#pragma once

#include <torch/library.h>

#include "bridge/call.h"

namespace npu_ops {

template <typename... Operands>
using UnboxedHandle = c10::TypedOperatorHandle<at::Tensor(const Operands&...)>;

// Boxes the operands after all, for `serve`, which replaces them with the result.
template <typename Serve, typename... Operands>
at::Tensor CallBoxed(const Serve& serve, const Operands&... operands) {
  torch::jit::Stack stack{operands...};
  serve(&stack);
  return std::move(stack.back()).toTensor();
}

template <typename Kernel, typename... Operands>
torch::CppFunction MakeUnboxed(const Overload& overload) {
  return torch::CppFunction([kernel = std::make_shared<Kernel>(overload),
                             handle = overload.handle.typed<at::Tensor(const Operands&...)>()](
                                c10::DispatchKeySet keys, const Operands&... operands) {
    return kernel->template Unboxed<Operands...>(handle, keys, operands...);
  });
}

// `Kernel` is a boxed functor that also has the member Unboxed.
template <typename Kernel>
torch::CppFunction MakeKernel(const Overload& overload) {
  if (overload.TakesOnlyOperands(1)) return MakeUnboxed<Kernel, at::Tensor>(overload);
  if (overload.TakesOnlyOperands(2)) return MakeUnboxed<Kernel, at::Tensor, at::Tensor>(overload);
  return torch::CppFunction::makeFromBoxedFunctor(std::make_unique<Kernel>(overload));
}

}  // namespace npu_ops
