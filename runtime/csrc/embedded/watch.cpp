#include "embedded/watch.h"

#include <c10/util/ScopeExit.h>
#include <torch/csrc/jit/frontend/function_schema_parser.h>
#include <torch/csrc/jit/python/pybind_utils.h>

#include <torch/csrc/distributed/c10d/Types.hpp>

#include "bridge/ignore_warnings.h"
#include "embedded/device.h"
#include "embedded/library.h"
#include "torch_compat.h"

namespace npu_ops::embedded {
namespace {

namespace py = pybind11;

thread_local bool within_watched_call = false;

// Python objects are held by handle and never released, since a kernel may outlive Python.
class Watcher final : public c10::OperatorKernel {
 public:
  Watcher(const c10::OperatorHandle& op, c10::DispatchKey key, py::handle look,
          const Triggers& triggers)
      : stock_(compat::GetComputedKernel(op, key)), look_(look) {
    for (const auto& [name, values] : triggers) {
      triggers_.emplace_back(op.schema().argumentIndexWithName(name).value(), values);
    }
  }

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                  torch::jit::Stack* stack) {
    const auto arguments = torch::jit::last(*stack, op.schema().arguments().size());
    if (within_watched_call || !IsTriggered(arguments)) return stock_.callBoxed(op, keys, stack);
    within_watched_call = true;
    const auto leave = c10::make_scope_exit([] { within_watched_call = false; });
    if (look_.is_none()) return stock_.callBoxed(op, keys, stack);

    const py::gil_scoped_acquire gil;
    py::dict named;
    for (size_t i = 0; i < arguments.size(); ++i) {
      const std::string& name = op.schema().arguments()[i].name();
      // Python cannot look into a boxed ReduceOp.
      named[name.c_str()] = name == "reduce_op"
                                ? py::int_(int{arguments[i].toCustomClass<c10d::ReduceOp>()->op_})
                                : torch::jit::toPyObject(arguments[i]);
    }
    const py::object then = look_(named);
    {
      const py::gil_scoped_release no_gil;
      stock_.callBoxed(op, keys, stack);
    }
    if (then.is_none()) return;
    py::list results;
    for (const c10::IValue& result : torch::jit::last(*stack, op.schema().returns().size())) {
      results.append(torch::jit::toPyObject(result));
    }
    then(results);
  }

 private:
  bool IsTriggered(c10::ArrayRef<c10::IValue> arguments) const {
    return triggers_.empty() || std::ranges::any_of(triggers_, [&](const auto& trigger) {
             const c10::IValue& value = arguments[trigger.first];
             return value.isInt() && trigger.second.contains(value.toInt());
           });
  }

  compat::ComputedKernel stock_;
  py::handle look_;
  std::vector<std::pair<int, std::set<int64_t>>> triggers_;
};

}  // namespace

void Watch(const std::string& overload, py::object look, const Triggers& triggers) {
  const auto op = c10::Dispatcher::singleton().findSchema(torch::jit::parseName(overload));
  if (!op) return;  // another version of torch has it
  std::map<c10::DispatchKey, std::unique_ptr<Watcher>> watchers;
  watchers[c10::DispatchKey::PrivateUse1];
  // Such an op is taken apart before autograd, and so never reaches the device's own key.
  if (op->hasKernelForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd)) {
    watchers[c10::DispatchKey::AutogradPrivateUse1];
  }
  // All are made first, because a kernel for one key changes what the other has.
  const py::handle kept = look.release();
  for (auto& [key, watcher] : watchers)
    watcher = std::make_unique<Watcher>(*op, key, kept, triggers);
  const IgnoreWarnings about_replacing_kernels;
  const std::string name_space = overload.substr(0, overload.find(':'));
  for (auto& [key, watcher] : watchers) {
    NewLibrary(name_space.c_str(), key)
        .impl(overload.c_str(), torch::CppFunction::makeFromBoxedFunctor(std::move(watcher)));
  }
}

bool IsWithinWatchedCall() { return within_watched_call; }

void WatchNextUse(py::object look) {
  static py::handle kept;
  kept = look.release();
  at_each_use = [] {
    const py::gil_scoped_acquire gil;
    kept();
    at_each_use = nullptr;
  };
}

}  // namespace npu_ops::embedded
