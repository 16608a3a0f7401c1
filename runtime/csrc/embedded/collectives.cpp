// torch.distributed on npu tensors: the process group's backend is handed CPU tensors.
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/scalar_tensor.h>
#include <torch/custom_class.h>

#include <span>
#include <torch/csrc/distributed/c10d/Types.hpp>
#include <torch/csrc/distributed/c10d/Work.hpp>

#include "bridge/ignore_warnings.h"
#include "embedded/device.h"
#include "embedded/host_aliases.h"
#include "embedded/library.h"
#include "embedded/map_tensors.h"
#include "torch_compat.h"

namespace npu_ops::embedded {
namespace {

// The CPU tensors that gloo works on in one collective. Most are aliases. But gloo ignores strides,
// and lacks HCCL's int16 and PREMUL_SUM, so for those it gets a copy.
class GlooTensors {
 public:
  explicit GlooTensors(c10::Device device) : aliases_(device) {}

  // `factor`, if defined, multiplies the values.
  at::Tensor ToHost(const at::Tensor& npu, bool written, const at::Tensor& factor) {
    const at::Tensor alias = aliases_.ToHost(npu);
    if (!npu.is_privateuseone()) return alias;
    const bool widen = npu.scalar_type() == at::kShort;
    if (npu.is_contiguous() && !widen && !factor.defined()) return alias;
    TORCH_CHECK_TYPE(!factor.defined() || npu.is_floating_point(),
                     "ReduceOp.PREMUL_SUM needs a floating-point tensor, not ", npu.scalar_type());
    at::Tensor copy = alias.to(widen ? at::kInt : npu.scalar_type(), /*non_blocking=*/false,
                               /*copy=*/true, c10::MemoryFormat::Contiguous);
    if (factor.defined()) copy.mul_(factor);
    return copies_.emplace_back(Copy{copy, alias, written}).copy;
  }

  c10::IValue ToDevice(const c10::IValue& value) {
    const std::lock_guard lock(mutex_);
    return MapTensors(value, [&](const at::Tensor& host) {
      const auto found =
          std::ranges::find_if(copies_, [&](const Copy& each) { return each.copy.is_same(host); });
      return aliases_.ToDevice(found == copies_.end() ? host : found->alias);
    });
  }

  // Once the collective is done. Only the first call writes.
  void WriteBack() {
    const std::lock_guard lock(mutex_);
    const c10::InferenceMode may_write_any_tensor;
    for (Copy& each : copies_) {
      if (!std::exchange(each.written, false)) continue;
      at::Tensor from = each.copy, to = each.alias;
      // An expanded axis has one element to write.
      for (int64_t axis = to.dim() - 1; axis >= 0; --axis) {
        if (to.stride(axis) != 0 || to.size(axis) == 0) continue;
        from = from.select(axis, 0);
        to = to.select(axis, 0);
      }
      to.copy_(from);
    }
  }

 private:
  struct Copy {
    at::Tensor copy;
    at::Tensor alias;
    bool written;
  };

  std::mutex mutex_;  // the backend's thread shares this object
  HostAliases aliases_;
  std::vector<Copy> copies_;
};

// Turns a PREMUL_SUM into a SUM, and returns its factor. Any other reduction has none.
at::Tensor TakeFactor(c10::IValue& reduction) {
  const auto op = reduction.toCustomClass<c10d::ReduceOp>();
  if (op->op_ != c10d::ReduceOp::PREMUL_SUM) return {};
  reduction = c10::make_intrusive<c10d::ReduceOp>(c10d::ReduceOp::SUM);
  const auto& given = static_cast<const c10d::NCCLPreMulSumSupplement&>(*op->supplement_);
  return given.tensor_factor.defined() ? given.tensor_factor.detach().cpu().reshape({})
                                       : at::scalar_tensor(given.double_factor, at::kDouble);
}

// The backend's work, with npu tensors as its results. DDP's hooks, for one, compute with those.
class NpuWork final : public c10d::Work {
 public:
  NpuWork(c10::intrusive_ptr<Work> host, std::shared_ptr<GlooTensors> tensors)
      : Work(-1, host->retrieveOpType()), host_(std::move(host)), tensors_(std::move(tensors)) {}

  std::vector<at::Tensor> result() override {
    return tensors_->ToDevice(host_->result()).toTensorVector();
  }
  c10::intrusive_ptr<c10::ivalue::Future> getFuture() override {
    const auto future = host_->getFuture();
    return future->then(
        [tensors = tensors_](c10::ivalue::Future& done) {
          const c10::IValue value = done.value();  // throws if the collective failed
          tensors->WriteBack();
          return tensors->ToDevice(value);
        },
        future->elementType());
  }

  bool isCompleted() override {
    if (!host_->isCompleted()) return false;
    if (host_->isSuccess()) tensors_->WriteBack();
    return true;
  }
  bool isSuccess() const override { return host_->isSuccess(); }
  std::exception_ptr exception() const override { return host_->exception(); }
  int sourceRank() const override { return host_->sourceRank(); }
  bool wait(std::chrono::milliseconds timeout) override {
    const bool done = host_->wait(timeout);
    if (done) tensors_->WriteBack();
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
  std::shared_ptr<GlooTensors> tensors_;
};

class Collective final : public c10::OperatorKernel {
 public:
  // `stock` is torch's kernel, which calls the backend that the group has for npu.
  Collective(compat::ComputedKernel stock, bool flatten)
      : stock_(std::move(stock)), flatten_(flatten) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                  torch::jit::Stack* stack) {
    const c10::FunctionSchema& schema = op.schema();
    const size_t count = schema.arguments().size(), first = stack->size() - count;
    const auto tensors =
        std::make_shared<GlooTensors>(DeviceOfCall(torch::jit::last(*stack, count)));
    const auto reduction = schema.argumentIndexWithName("reduce_op");
    const at::Tensor factor = reduction ? TakeFactor((*stack)[first + *reduction]) : at::Tensor();
    for (size_t i = 0; i < count; ++i) {
      // The schemas have only their names to say what is written.
      const std::string& name = schema.arguments()[i].name();
      const bool output = name.starts_with("output");
      const bool written = output || (name == "tensors" && schema.name() != "c10d::send");
      (*stack)[first + i] = MapTensors((*stack)[first + i], [&](const at::Tensor& npu) {
        const at::Tensor host = tensors->ToHost(npu, written, output ? at::Tensor() : factor);
        return flatten_ ? host.view(-1) : host;
      });
    }
    stock_.callBoxed(op, keys, stack);

    for (c10::IValue& result : std::span(*stack).subspan(first)) {
      if (!result.isCustomClass()) {
        result = tensors->ToDevice(result);
      } else if (auto work = result.toCustomClass<c10d::Work>()) {
        result = c10::intrusive_ptr<c10d::Work>(c10::make_intrusive<NpuWork>(work, tensors));
      }
    }
  }

 private:
  compat::ComputedKernel stock_;
  bool flatten_;
};

}  // namespace

void RegisterCollectives() {
  constexpr auto kKey = c10::DispatchKey::PrivateUse1;
  const IgnoreWarnings about_replacing_kernels;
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
