#include "bridge/torch_npu.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/core/DeviceGuard.h>
#include <dlfcn.h>

#include <cstdlib>

#include "backends/ascend/cann.h"

namespace npu_ops {
namespace {

const c10::impl::DeviceGuardImplInterface& NpuGuard() {
  return *c10::impl::getDeviceGuardImpl(c10::kPrivateUse1);
}

c10::Stream CurrentNpuStream() { return NpuGuard().getStream(NpuGuard().getDevice()); }

bool LaunchesBlock() {
  static const char* const setting = std::getenv("ASCEND_LAUNCH_BLOCKING");
  return setting != nullptr && std::atoi(setting) != 0;
}

}  // namespace

bool TorchNpuDevice::IsPlain(const at::TensorBase& tensor) {
  if (!tensor.is_privateuseone()) return true;
  static const auto get_format = c10::Dispatcher::singleton()
                                     .findSchemaOrThrow("npu::get_npu_format", "")
                                     .typed<int64_t(const at::Tensor&)>();
  const int64_t format =
      get_format.redispatch(c10::DispatchKeySet(c10::DispatchKey::PrivateUse1), at::Tensor(tensor));
  constexpr int64_t kNchw = 0, kNhwc = 1, kNd = 2, kNcdhw = 30;
  return format == kNd || format == kNchw || format == kNhwc || format == kNcdhw;
}

TorchNpuCard::TorchNpuCard(const std::string& library, std::function<void*()> drained_stream)
    : drained_stream_(std::move(drained_stream)) {
  void* const loaded = dlopen(library.c_str(), RTLD_NOW | RTLD_NOLOAD);
  if (loaded == nullptr) return;
  stream_handle_ =
      reinterpret_cast<decltype(stream_handle_)>(dlsym(loaded, "_ZNK7c10_npu9NPUStream6streamEb"));
  run_op_api_ = reinterpret_cast<decltype(run_op_api_)>(
      dlsym(loaded,
            "_ZN6at_npu6native9OpCommand10RunOpApiV2ERKNSt7__cxx1112basic_stringIcSt11char_"
            "traitsIcESaIcEEERKSt8functionIFivEEb"));
}

int TorchNpuCard::CurrentIndex() { return NpuGuard().getDevice().index(); }

void TorchNpuCard::On(int index, const std::function<void()>& body) {
  const c10::Device device(c10::kPrivateUse1, index);
  const c10::DeviceGuard guard(device);
  // torch_npu reports device 0 on a thread that has none yet, so the guard may have set nothing.
  NpuGuard().setDevice(device);
  body();
}

void* TorchNpuCard::Stream() {
  if (!joins_task_queue()) return DrainedStream();
  const c10::Stream stream = CurrentNpuStream();
  return stream_handle_(&stream, false);
}

void* TorchNpuCard::DrainedStream() {
  const c10::Stream stream = CurrentNpuStream();
  void* handle = joins_task_queue() ? stream_handle_(&stream, true) : drained_stream_();
  TORCH_CHECK(handle, "npu_ops: torch_npu's task queue for ", stream.device(), " has failed");
  return handle;
}

int TorchNpuCard::Submit(const char* name, const std::function<int()>& issue) {
  if (joins_task_queue()) {
    run_op_api_(std::string("npu_ops::") + name, issue, false);
    return 0;
  }
  // Again, since the workspace may be a block that another thread's queued work has yet to use.
  void* const stream = DrainedStream();
  const int status = issue();
  if (status == 0 && LaunchesBlock() && !ascend::IsCapturing(stream)) {
    CurrentNpuStream().synchronize();
  }
  return status;
}

std::shared_ptr<void> TorchNpuCard::Allocate(size_t bytes) {
  const auto block =
      std::make_shared<c10::DataPtr>(c10::GetAllocator(c10::kPrivateUse1)->allocate(bytes));
  return {block, block->get()};
}

}  // namespace npu_ops
