// The path from a `*_like` factory to the launch of a fill kernel.
#include <ATen/ops/empty_like.h>

#include "bridge/device.h"
#include "bridge/dispatch.h"
#include "bridge/operands.h"
#include "bridge/stock.h"

namespace npu_ops {
namespace {

template <typename T>
using Maybe = std::optional<T>;

struct Request {
  const at::Tensor& self;
  Maybe<at::ScalarType> dtype;
  Maybe<at::Layout> layout;
  Maybe<at::Device> device;
  Maybe<bool> pin_memory;
  Maybe<at::MemoryFormat> memory_format;

  at::ScalarType type() const { return dtype.value_or(self.scalar_type()); }
  at::Device target() const { return device.value_or(self.device()); }
  bool IsForUs() const {
    return target().is_privateuseone() && self.layout() == at::kStrided && !self.is_nested() &&
           layout.value_or(at::kStrided) == at::kStrided;
  }
};

at::Tensor AllocateLike(const Request& request) {
  const at::Tensor& self = request.self;
  // torch's rule for the strides, which torch_npu's empty_like does not always follow.
  if (request.memory_format.value_or(at::MemoryFormat::Preserve) == at::MemoryFormat::Preserve &&
      !request.pin_memory.value_or(false)) {
    if (self.is_privateuseone() && !CurrentDevice().IsPlain(self)) {
      return Allocate(self.sizes(), std::nullopt, request.type(), request.target());
    }
    return Allocate(self.sizes(), DenseStrides(self), request.type(), request.target());
  }
  at::Tensor result = at::empty_like(self, request.dtype, request.layout, request.device,
                                     request.pin_memory, request.memory_format);
  if (CurrentDevice().IsPlain(result)) return result;
  return Allocate(result.sizes(), std::nullopt, request.type(), result.device());
}

// Gives the filled tensor, or leaves it undefined and returns the reason.
const char* TryFill(const Kernel& kernel, const Request& request, at::Tensor& filled) {
  if (IsDisabled()) return kDisabledReason;
  const auto dtype = ToDType(request.type());
  if (!dtype) return "the dtype has no kernel";
  // Allocating first settles which device an index-less one means.
  at::Tensor result = AllocateLike(request);
  if (const char* reason = CurrentBackend().Refusal(kernel, {&*dtype, 1}, result.device().index()))
    return reason;
  RunFill(kernel, result);
  filled = std::move(result);
  return nullptr;
}

using Factory = at::Tensor(const at::Tensor&, Maybe<at::ScalarType>, Maybe<at::Layout>,
                           Maybe<at::Device>, Maybe<bool>, Maybe<at::MemoryFormat>);

}  // namespace

torch::CppFunction MakeFillKernel(const Op& op, const c10::OperatorHandle& untyped) {
  const auto handle = untyped.typed<Factory>();
  auto kernel = [&op, handle](c10::DispatchKeySet keys, const at::Tensor& self,
                              Maybe<at::ScalarType> dtype, Maybe<at::Layout> layout,
                              Maybe<at::Device> device, Maybe<bool> pin_memory,
                              Maybe<at::MemoryFormat> memory_format) {
    const Request request{self, dtype, layout, device, pin_memory, memory_format};
    if (request.IsForUs()) {
      at::Tensor filled;
      const char* reason = TryFill(*op.forward, request, filled);
      if (reason == nullptr) return filled;
      TraceFallback(handle, reason);
    }
    constexpr c10::DispatchKeySet kBelow(c10::DispatchKeySet::FULL_AFTER,
                                         c10::DispatchKey::BackendSelect);
    return handle.redispatch(keys & kBelow, self, dtype, layout, device, pin_memory, memory_format);
  };
  return torch::CppFunction(std::move(kernel));
}

}  // namespace npu_ops
