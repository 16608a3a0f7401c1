#include "bridge/op.h"

#include <atomic>

#include "bridge/device.h"
#include "bridge/dispatch.h"
#include "bridge/ignore_warnings.h"

namespace npu_ops {
namespace {

std::atomic<int> disabled_depth{0};

struct Override {
  c10::OperatorHandle handle;
  c10::DispatchKey key;
  torch::CppFunction kernel;
};

c10::OperatorHandle HandleOf(const Form& form) {
  return c10::Dispatcher::singleton().findSchemaOrThrow(form.name.c_str(), form.overload.c_str());
}

// torch_npu's own kernels allocate a result from its sizes alone. An overload that torch_npu lacks
// is sized by torch, unless it only leads to another overload that torch_npu has.
bool StockResultIsContiguous(const Op& op, const Form& form, const std::vector<Form>& forms) {
  if (CurrentDevice().IsEmbedded()) return false;
  if (op.custom) return true;  // its reference would run on torch_npu's kernels
  const auto is_served = [](const Form& each) {
    return HandleOf(each).hasKernelForDispatchKey(c10::DispatchKey::PrivateUse1);
  };
  const auto handle = HandleOf(form);
  if (handle.hasKernelForDispatchKey(c10::DispatchKey::CPU)) return is_served(form);
  return std::ranges::any_of(forms, [&](const Form& other) {
    return HandleOf(other).schema().is_mutable() == handle.schema().is_mutable() &&
           is_served(other);
  });
}

}  // namespace

void Register(const Op& op, const std::vector<Form>& forms) {
  // All are made first, so that each finds the stock kernels as they were.
  std::vector<Override> overrides;
  for (const Form& form : forms) {
    const auto handle = HandleOf(form);
    if (op.forward->fills) {
      // This is where torch picks a factory's backend, so `self` may be on any device.
      overrides.push_back({handle, c10::DispatchKey::BackendSelect, MakeFillKernel(op, handle)});
      continue;
    }
    // Leaked like the registrations, because threads may still call the op at exit.
    const Overload& overload =
        *new Overload(op, form, handle, StockResultIsContiguous(op, form, forms));
    overrides.push_back({handle, c10::DispatchKey::PrivateUse1, MakeElementwiseKernel(overload)});
    // torch's own autograd kernel refuses gradients for `out=`, as it should. A composite has none.
    if (op.custom || (op.formulas && !overload.has_out) ||
        handle.hasKernelForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd)) {
      overrides.push_back(
          {handle, c10::DispatchKey::AutogradPrivateUse1, MakeAutogradKernel(overload)});
    }
  }

  const IgnoreWarnings about_overriding;
  for (auto& [handle, key, kernel] : overrides) {
    const c10::OperatorName& name = handle.operator_name();
    (new torch::Library(torch::Library::IMPL, std::string(*name.getNamespace()), key, "npu_ops", 0))
        ->impl(c10::toString(name).c_str(), std::move(kernel));
  }
}

void Disable() { ++disabled_depth; }
void Enable() { --disabled_depth; }
bool IsDisabled() { return disabled_depth.load(std::memory_order_relaxed) > 0; }

}  // namespace npu_ops
