// torch.distributed on npu tensors: the process group's backend is handed CPU aliases.
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/custom_class.h>

#include <span>
#include <torch/csrc/distributed/c10d/Work.hpp>

#include "embedded/device.h"
#include "embedded/host_aliases.h"
#include "embedded/library.h"
#include "embedded/map_tensors.h"
#include "torch_compat.h"

namespace npu_ops::embedded {
namespace {

// Shared between the caller's thread and the backend's.
class SharedAliases {
 public:
  explicit SharedAliases(HostAliases aliases) : aliases_(std::move(aliases)) {}

  c10::IValue ToDevice(const c10::IValue& value) {
    const std::lock_guard lock(mutex_);
    return MapTensors(value, [&](const at::Tensor& tensor) { return aliases_.ToDevice(tensor); });
  }

 private:
  std::mutex mutex_;
  HostAliases aliases_;
};

// The backend's work, with npu tensors as its results. DDP's hooks, for one, compute with those.
class NpuWork final : public c10d::Work {
 public:
  NpuWork(c10::intrusive_ptr<Work> host, std::shared_ptr<SharedAliases> aliases)
      : Work(-1, host->retrieveOpType()), host_(std::move(host)), aliases_(std::move(aliases)) {}

  std::vector<at::Tensor> result() override {
    return aliases_->ToDevice(host_->result()).toTensorVector();
  }
  c10::intrusive_ptr<c10::ivalue::Future> getFuture() override {
    const auto future = host_->getFuture();
    return future->then(
        [aliases = aliases_](c10::ivalue::Future& done) { return aliases->ToDevice(done.value()); },
        future->elementType());
  }

  bool isCompleted() override { return host_->isCompleted(); }
  bool isSuccess() const override { return host_->isSuccess(); }
  std::exception_ptr exception() const override { return host_->exception(); }
  int sourceRank() const override { return host_->sourceRank(); }
  bool wait(std::chrono::milliseconds timeout) override {
    const bool done = host_->wait(timeout);
    synchronize();
    return done;
  }
  void blockCurrentStream() NPU_OPS_OVERRIDE_SINCE_2_9 { wait(kNoTimeout); }
  void abort() override { host_->abort(); }
  c10::intrusive_ptr<c10::ivalue::Future> getFutureResult() override {
    return host_->getFutureResult();
  }
  float getDuration() const override { return host_->getDuration(); }
  uint64_t getSequencenumber() const override { return host_->getSequencenumber(); }

 private:
  c10::intrusive_ptr<Work> host_;
  std::shared_ptr<SharedAliases> aliases_;
};

class Collective final : public c10::OperatorKernel {
 public:
  // `stock` is torch's kernel, which calls the backend that the group has for npu.
  Collective(compat::ComputedKernel stock, bool flatten)
      : stock_(std::move(stock)), flatten_(flatten) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                  torch::jit::Stack* stack) {
    const size_t first = stack->size() - op.schema().arguments().size();
    HostAliases aliases(DeviceOfCall(torch::jit::last(*stack, stack->size() - first)));
    const bool flatten =
        flatten_ && !AnyTensor(torch::jit::last(*stack, stack->size() - first),
                               [](const at::Tensor& t) { return !t.is_contiguous(); });
    for (c10::IValue& argument : std::span(*stack).subspan(first)) {
      argument = MapTensors(argument, [&](const at::Tensor& t) {
        const at::Tensor host = aliases.ToHost(t);
        return flatten ? host.view(-1) : host;
      });
    }
    stock_.callBoxed(op, keys, stack);

    const auto shared = std::make_shared<SharedAliases>(std::move(aliases));
    for (c10::IValue& result : std::span(*stack).subspan(first)) {
      if (!result.isCustomClass()) {
        result = shared->ToDevice(result);
      } else if (auto work = result.toCustomClass<c10d::Work>()) {
        result = c10::intrusive_ptr<c10d::Work>(c10::make_intrusive<NpuWork>(work, shared));
      }
    }
  }

 private:
  compat::ComputedKernel stock_;
  bool flatten_;
};

struct IgnoreWarnings final : c10::WarningHandler {
  void process(const c10::Warning&) override {}
};

}  // namespace

void RegisterCollectives() {
  constexpr auto kKey = c10::DispatchKey::PrivateUse1;
  IgnoreWarnings ignore;  // about replacing kernels
  const c10::WarningUtils::WarningHandlerGuard quiet(&ignore);
  torch::Library& library = NewLibrary("c10d", kKey);
  auto& dispatcher = c10::Dispatcher::singleton();
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    if (name.getNamespace() != "c10d") continue;
    const c10::OperatorHandle op = *dispatcher.findOp(name);
    if (!op.hasKernelForDispatchKey(kKey)) continue;
    // HCCL asks only that the sizes agree, where gloo takes no stacked tensor.
    const bool flatten =
        name.name == "c10d::_allgather_base_" || name.name == "c10d::_reduce_scatter_base_";
    library.impl(c10::toString(name).c_str(),
                 torch::CppFunction::makeFromBoxedFunctor(
                     std::make_unique<Collective>(compat::GetComputedKernel(op, kKey), flatten)));
  }
}

}  // namespace npu_ops::embedded
