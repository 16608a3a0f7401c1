#include "bridge/stock.h"

#include <c10/util/ScopeExit.h>

#include "bridge/device.h"

namespace npu_ops {

void TraceRefusal(std::string_view name, std::string_view reason) {
  if (Tracing()) RecordRefusal(c10::str(name, " (", reason, ")"));
}

void TraceFallback(const std::string& name, std::string_view reason) {
  TraceRefusal(name, reason);
  if (Tracing() && !CurrentDevice().IsEmbedded()) RecordFallback(name);
}

void TraceFallback(const c10::OperatorHandle& handle, const char* reason) {
  if (Tracing()) TraceFallback(c10::toString(handle.operator_name()), reason);
}

void StockKernel::FallBack(const char* reason, c10::DispatchKeySet keys,
                           torch::jit::Stack* stack) const {
  // A stock kernel may call another overload of ours, which is still the same call.
  thread_local int depth = 0;
  if (depth == 0) TraceFallback(handle_, reason);
  ++depth;
  const auto leave = c10::make_scope_exit([] { --depth; });
  Call(keys, stack);
}

}  // namespace npu_ops
