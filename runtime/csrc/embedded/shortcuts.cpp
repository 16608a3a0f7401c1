// torch builds two kinds of op from others for a device that has no kernel for them: `add` from an
// allocation and `add.out`, and `_foreach_add` from an `add` for each tensor. Each of those steps
// is dispatched anew, so where it can, the whole call falls back at once.
#include <torch/library.h>

#include <atomic>
#include <map>

#include "embedded/borrowed_aliases.h"
#include "embedded/device.h"
#include "embedded/fallback.h"
#include "embedded/host_aliases.h"
#include "embedded/library.h"
#include "embedded/map_tensors.h"
#include "embedded/work.h"
#include "torch_compat.h"

namespace npu_ops::embedded {
namespace {

constexpr auto kNpuKey = c10::DispatchKey::PrivateUse1;

// From this size malloc maps fresh pages, so a result is better taken from the device's cache.
std::atomic<size_t> large_bytes{size_t{128} << 10};

// Their `.out` forms warn when they are handed the result that torch itself has made for them.
bool MisjudgesItsResult(const std::string& name) {
  return name == "aten::mse_loss" || name == "aten::smooth_l1_loss";
}

class Shortcut final : public c10::OperatorKernel {
 public:
  // `steps` are the overloads that torch's own way ends in. Traces show the call as `traced_as`.
  Shortcut(const c10::OperatorHandle& op, std::vector<c10::OperatorHandle> steps,
           c10::OperatorName traced_as)
      : stock_(compat::GetComputedKernel(op, kNpuKey)),
        steps_(std::move(steps)),
        traced_as_(std::move(traced_as)),
        in_place_(op.schema().is_mutable()),
        any_size_(in_place_ || MisjudgesItsResult(op.operator_name().name)) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                  torch::jit::Stack* stack) {
    if (!Applies(torch::jit::last(*stack, op.schema().arguments().size()))) {
      return stock_.callBoxed(op, keys, stack);
    }
    NoteFallback(traced_as_);
    RunOnHost(op, *stack);
  }

  // The same call without boxing, for the commonest signatures. `Self` is mutable for one in place.
  template <typename Result, typename Self, typename... Rest>
  Result Unboxed(const c10::TypedOperatorHandle<Result(Self, Rest...)>& op,
                 c10::DispatchKeySet keys, Self self, Rest... rest) {
    constexpr bool kInPlace = std::is_reference_v<Result>;
    if (!IsLight(self) || !(Accompanies(self, rest) && ...) || HasOwnStep()) {
      torch::jit::Stack stack;
      torch::jit::push(stack, self, rest...);
      (*this)(op, keys, &stack);
      if constexpr (kInPlace) {
        return self;
      } else {
        return std::move(stack.back()).toTensor();
      }
    }
    NoteFallback(traced_as_);
    constexpr c10::DispatchKeySet kCpu(c10::DispatchKey::CPU);
    const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::DispatchKey::AutocastCPU);
    // Each temporary set of aliases lasts until its call has returned.
    const auto run = [&](BorrowedAliases&& aliases) -> Result {
      return op.redispatch(kCpu, const_cast<Self>(aliases.ToHost(self)), aliases.ToHost(rest)...);
    };
    if constexpr (kInPlace) {
      run({});
      return self;
    } else {
      at::Tensor result = run({});
      return HostAliases(self.device()).MoveToDevice(std::move(result));
    }
  }

 private:
  bool IsLight(const at::Tensor& tensor) const {
    return tensor.is_privateuseone() && !tensor.key_set().has_any(kLazyBits) &&
           IsUnwatched(tensor) &&
           (in_place_ || tensor.nbytes() < large_bytes.load(std::memory_order_relaxed));
  }

  // Whether `other` leaves the result as small as `self`, and cannot overlap what is written.
  bool Accompanies(const at::Tensor& self, const at::Tensor& other) const {
    if (other.is_cpu()) return other.unsafeGetTensorImpl()->is_wrapped_number();
    return other.device() == self.device() && IsLight(other) &&
           (in_place_ ? !other.is_alias_of(self)
                      : other.dim() == 0 || other.sizes() == self.sizes());
  }
  static bool Accompanies(const at::Tensor&, const at::Scalar&) { return true; }

  // A step with an npu kernel, such as one of our ops, must be reached.
  bool HasOwnStep() const {
    return std::ranges::any_of(steps_,
                               [](auto& step) { return step.hasKernelForDispatchKey(kNpuKey); });
  }

  bool Applies(c10::ArrayRef<c10::IValue> arguments) const {
    if (HasOwnStep()) return false;
    // An alias made in inference mode has no version to count a write in.
    if (in_place_ && c10::InferenceMode::is_enabled()) return false;
    const c10::Device device = DeviceOfCall(arguments);
    const size_t limit = any_size_ ? SIZE_MAX : large_bytes.load(std::memory_order_relaxed);
    // torch's way decides what may be mixed: a foreach op's lists can span devices.
    return !AnyTensor(arguments, [&](const at::Tensor& tensor) {
      return tensor.device() == device ? tensor.numel() * tensor.itemsize() >= limit
                                       : !tensor.unsafeGetTensorImpl()->is_wrapped_number();
    });
  }

  compat::ComputedKernel stock_;
  std::vector<c10::OperatorHandle> steps_;
  c10::OperatorName traced_as_;
  bool in_place_;
  bool any_size_;
};

template <typename Result, typename Self, typename... Rest>
torch::CppFunction UnboxedKernel(const c10::OperatorHandle& op,
                                 std::shared_ptr<Shortcut> shortcut) {
  return torch::CppFunction([shortcut, typed = op.typed<Result(Self, Rest...)>()](
                                c10::DispatchKeySet keys, Self self, Rest... rest) -> Result {
    return shortcut->Unboxed<Result, Self, Rest...>(typed, keys, self, rest...);
  });
}

template <typename... Rest>
torch::CppFunction UnboxedForm(const c10::OperatorHandle& op, std::shared_ptr<Shortcut> shortcut) {
  return op.schema().is_mutable()
             ? UnboxedKernel<at::Tensor&, at::Tensor&, const Rest&...>(op, shortcut)
             : UnboxedKernel<at::Tensor, const at::Tensor&, const Rest&...>(op, shortcut);
}

torch::CppFunction KernelOf(const c10::OperatorHandle& op, std::unique_ptr<Shortcut> shortcut) {
  std::string types;
  for (const c10::Argument& argument : op.schema().arguments())
    types += argument.type()->str() + " ";
  // Only a pointwise op's result is sure to be as small as its operands.
  if (op.schema().returns().size() == 1 && op.hasTag(at::Tag::pointwise)) {
    using at::Scalar, at::Tensor;
    if (types == "Tensor ") return UnboxedForm<>(op, std::move(shortcut));
    if (types == "Tensor Scalar ") return UnboxedForm<Scalar>(op, std::move(shortcut));
    if (types == "Tensor Tensor ") return UnboxedForm<Tensor>(op, std::move(shortcut));
    if (types == "Tensor Tensor Scalar ")
      return UnboxedForm<Tensor, Scalar>(op, std::move(shortcut));
  }
  return torch::CppFunction::makeFromBoxedFunctor(std::move(shortcut));
}

bool HasOut(const c10::OperatorHandle& op) {
  return std::ranges::any_of(op.schema().arguments(), &c10::Argument::is_out);
}

bool IsOutFormOf(const c10::OperatorHandle& out, const c10::OperatorHandle& op) {
  std::vector<c10::Argument> inputs = out.schema().arguments();
  std::erase_if(inputs, [](const c10::Argument& argument) { return argument.is_out(); });
  return std::ranges::equal(inputs, op.schema().arguments(), [](const auto& a, const auto& b) {
    return a.name() == b.name() && *a.type() == *b.type();
  });
}

}  // namespace

void SetShortcutLimit(size_t bytes) { large_bytes = bytes; }

void RegisterShortcuts() {
  auto& dispatcher = c10::Dispatcher::singleton();
  std::vector<c10::OperatorHandle> ops;
  std::map<std::string, std::vector<c10::OperatorHandle>> out_forms;
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    const auto op = dispatcher.findSchema(name);
    if (!op || name.getNamespace() != "aten") continue;
    (HasOut(*op) ? out_forms[name.name] : ops).push_back(*op);
  }

  torch::Library& aten = NewLibrary("aten", kNpuKey);
  constexpr std::string_view kForeach = "aten::_foreach_";
  for (const c10::OperatorHandle& op : ops) {
    if (op.hasKernelForDispatchKey(kNpuKey)) continue;
    std::string name = op.operator_name().name;
    if (name.ends_with('_')) name.pop_back();
    std::vector<c10::OperatorHandle> steps;
    const bool is_foreach = name.starts_with(kForeach);
    if (is_foreach) {
      // A copy is the device's own work, and no fallback.
      if (name != "aten::_foreach_copy") steps = out_forms["aten::" + name.substr(kForeach.size())];
    } else if (op.hasKernelForDispatchKey(c10::DispatchKey::CPU) &&
               op.hasKernelForDispatchKey(
                   c10::DispatchKey::CompositeExplicitAutogradNonFunctional)) {
      steps = out_forms[name];
      std::erase_if(steps, [&](const auto& out) { return !IsOutFormOf(out, op); });
    }
    if (steps.empty()) continue;
    const c10::OperatorName traced_as = (is_foreach ? op : steps.front()).operator_name();
    aten.impl(c10::toString(op.operator_name()).c_str(),
              KernelOf(op, std::make_unique<Shortcut>(op, std::move(steps), traced_as)));
  }
}

}  // namespace npu_ops::embedded
