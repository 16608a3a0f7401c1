#include "bridge/override.h"

#include <c10/util/ScopeExit.h>

#include <atomic>

#include "bridge/device.h"
#include "bridge/op.h"

namespace npu_ops {
namespace {

std::atomic<int> disabled_depth{0};

struct IgnoreWarnings : c10::WarningHandler {
  void process(const c10::Warning&) override {}
};

}  // namespace

void Disable() { ++disabled_depth; }
void Enable() { --disabled_depth; }
bool IsDisabled() { return disabled_depth.load(std::memory_order_relaxed) > 0; }

c10::OperatorHandle FindOverload(const std::string& name, const std::string& overload) {
  return c10::Dispatcher::singleton().findSchemaOrThrow(name.c_str(), overload.c_str());
}

void Override(const c10::OperatorHandle& handle, c10::DispatchKey key, torch::CppFunction kernel) {
  IgnoreWarnings ignore;
  const c10::WarningUtils::WarningHandlerGuard guard(&ignore);
  // Leaked, because threads may still call the op while the process exits.
  auto* library = new torch::Library(torch::Library::IMPL, "aten", key, "npu_ops", 0);
  library->impl(c10::toString(handle.operator_name()).c_str(), std::move(kernel));
}

void TraceRefusal(const c10::OperatorHandle& handle, const char* reason) {
  if (!Tracing()) return;
  const std::string name = c10::toString(handle.operator_name());
  RecordRefusal(name + " (" + reason + ")");
  if (!CurrentDevice().IsEmbedded()) RecordFallback(name);
}

void StockKernel::FallBack(const char* reason, c10::DispatchKeySet keys,
                           torch::jit::Stack* stack) const {
  // A stock kernel may call another overload of ours, which is still the same call.
  thread_local int depth = 0;
  if (depth == 0) TraceRefusal(handle_, reason);
  ++depth;
  const auto leave = c10::make_scope_exit([] { --depth; });
  Call(keys, stack);
}

}  // namespace npu_ops
