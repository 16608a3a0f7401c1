// The ascend backend: our kernels on torch_npu's memory and streams, reached through c10 alone.
// A kernel's first use goes through npu_ops._ascend, which compiles, caches and warns.
#include "bridge/device.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/core/DeviceGuard.h>
#include <pybind11/stl.h>

#include <atomic>
#include <map>
#include <mutex>

#include "backends/ascend/cann.h"
#include "backends/ascend/known_answer.h"
#include "python/module.h"

namespace npu_ops::ascend {
namespace {

namespace py = pybind11;

constexpr auto kNpu = c10::DeviceType::PrivateUse1;

// Makes a device this thread's current one, for CANN as well as for torch.
class OnDevice {
 public:
  explicit OnDevice(c10::Device device) : device_(device), guard_(device) {
    // torch_npu reports device 0 on a thread that has none yet, so the guard may have set nothing.
    impl_->setDevice(device);
  }

  // torch_npu hands its launches to a host thread. Asking for the handle waits until that thread
  // has issued them all, so ask right before launching, and never keep the answer.
  void* DrainedStream() const {
    void* stream = impl_->getStream(device_).native_handle();
    TORCH_CHECK(stream != nullptr, "npu_ops: torch_npu's task queue for ", device_, " has failed");
    return stream;
  }

 private:
  const c10::impl::DeviceGuardImplInterface* impl_ = c10::impl::getDeviceGuardImpl(kNpu);
  c10::Device device_;
  c10::DeviceGuard guard_;
};

// Blocks from torch_npu's allocator, which reuses a freed one only in the current stream's order.
struct Workspace {
  std::vector<c10::DataPtr> blocks;

  void* operator()(size_t bytes) {
    return blocks.emplace_back(c10::GetAllocator(kNpu)->allocate(bytes)).get();
  }
};

// One kernel on one device. It is settled once, as serving or as refused.
class Slot {
 public:
  Slot(const Kernel& kernel, c10::Device device) : kernel_(kernel), device_(device) {}

  const Kernel& kernel() const { return kernel_; }
  c10::Device device() const { return device_; }
  bool settled() const { return settled_.load(std::memory_order_acquire); }
  const char* refusal() const { return loaded_ ? nullptr : refusal_.c_str(); }
  const LoadedKernel& loaded() const { return *loaded_; }

  // Serves with `binary` if it loads and gives the known answers. Otherwise returns why not.
  std::optional<std::string> Admit(std::string binary) {
    const OnDevice scope(device_);
    const RelaxedCapture relaxed;
    Workspace workspace;
    const auto allocate_idle = [&](size_t bytes) {
      void* block = workspace(bytes);
      // Not an acl::Error: a failure here is the caller's earlier work, and not the kernel's.
      const acl::Status status = acl::runtime().aclrtSynchronizeStream(scope.DrainedStream());
      TORCH_CHECK(status == 0, "npu_ops: earlier work on ", device_, " failed with error ", status);
      return block;
    };
    std::unique_ptr<LoadedKernel> candidate;
    try {
      candidate = std::make_unique<LoadedKernel>(std::move(binary), device_.index());
      if (const auto wrong = FindWrongAnswer(kernel_, *candidate, allocate_idle)) {
        return "failed its known-answer check: " + *wrong;
      }
    } catch (const acl::Error& error) {
      if (!candidate) return std::string("did not load: ") + error.what();
      // It may still be running, so its code and memory are never reused.
      candidate.release();
      for (auto& block : workspace.blocks) block.release_context();
      return std::string("failed its known-answer check: ") + error.what();
    }
    loaded_ = std::move(candidate);
    settled_.store(true, std::memory_order_release);
    return std::nullopt;
  }

  void Refuse(std::string reason) {
    refusal_ = std::move(reason);
    settled_.store(true, std::memory_order_release);
  }

 private:
  const Kernel& kernel_;
  const c10::Device device_;
  std::atomic<bool> settled_ = false;
  std::unique_ptr<LoadedKernel> loaded_;
  std::string refusal_;
};

// On a CANN too old to ask, the kernel is about to be refused without touching the device.
bool CurrentStreamIsCapturing(c10::Device device) {
  try {
    return IsCapturing(OnDevice(device).DrainedStream());
  } catch (const acl::Error&) {
    return false;
  }
}

class TorchNpuDevice final : public Device {
 public:
  bool IsPlain(const at::TensorBase& tensor) override {
    if (!tensor.is_privateuseone()) return true;
    static const auto get_format = c10::Dispatcher::singleton()
                                       .findSchemaOrThrow("npu::get_npu_format", "")
                                       .typed<int64_t(const at::Tensor&)>();
    const int64_t format = get_format.redispatch(c10::DispatchKeySet(c10::DispatchKey::PrivateUse1),
                                                 at::Tensor(tensor));
    constexpr int64_t kNchw = 0, kNhwc = 1, kNd = 2, kNcdhw = 30;
    return format == kNd || format == kNchw || format == kNhwc || format == kNcdhw;
  }

  bool IsEmbedded() const override { return false; }
};

class AscendBackend final : public Backend {
 public:
  explicit AscendBackend(py::function settle) : settle_(std::move(settle)) {}

  const char* Refusal(const Kernel& kernel, std::span<const NpuOpsDType> dtypes,
                      int device) override {
    for (const NpuOpsDType dtype : dtypes) {
      const auto supports = [&](auto& chip) { return planner::Supports(chip, kernel, dtype); };
      if (!std::ranges::all_of(planner::Chips(), supports))
        return "the card has no arithmetic for this dtype";
    }
    Slot& slot = Find(kernel, device);
    if (!slot.settled()) {
      if (CurrentStreamIsCapturing(slot.device())) {
        return "the kernel is not warm and a graph is being captured; call npu_ops.warm() first";
      }
      const py::gil_scoped_acquire gil;
      settle_(py::cast(slot, py::return_value_policy::reference));
    }
    return slot.refusal();
  }

  std::optional<Cost> Run(const Launch& launch, int device) override {
    const Slot& slot = Find(*launch.kernel, device);
    const OnDevice scope(slot.device());
    Workspace workspace;
    const auto steps =
        planner::Plan(launch, Target().WithCores(slot.loaded().cores()), std::ref(workspace));
    try {
      slot.loaded().Enqueue(steps, scope.DrainedStream());
    } catch (const acl::Error& error) {
      TORCH_CHECK(false, "npu_ops: ", launch.kernel->name, " did not launch on ", slot.device(),
                  ": ", error.what());
    }
    return std::nullopt;
  }

 private:
  Slot& Find(const Kernel& kernel, int index) {
    c10::Device device(kNpu, index);
    if (!device.has_index()) device = c10::impl::getDeviceGuardImpl(kNpu)->getDevice();
    const std::lock_guard lock(mutex_);
    return slots_.try_emplace({&kernel, device.index()}, kernel, device).first->second;
  }

  const py::function settle_;
  std::mutex mutex_;
  std::map<std::pair<const Kernel*, int>, Slot> slots_;
};

void Bind(py::module_& core) {
  using WithoutGil = py::call_guard<py::gil_scoped_release>;
  py::module_ module = core.def_submodule("ascend");
  py::register_local_exception<acl::Error>(module, "CannError", PyExc_RuntimeError);

  py::class_<Slot>(module, "Slot")
      .def_property_readonly("kernel", &Slot::kernel, py::return_value_policy::reference)
      .def_property_readonly("settled", &Slot::settled)
      .def("admit", &Slot::Admit, WithoutGil())
      .def("refuse", &Slot::Refuse);

  module.def("install", [](py::function settle) {
    Install(std::make_unique<TorchNpuDevice>(), std::make_unique<AscendBackend>(std::move(settle)));
  });
  module.def(
      "warm",
      [](const Kernel& kernel, c10::DeviceIndex device) {
        return CurrentBackend().Refusal(kernel, {}, device);
      },
      WithoutGil());
  module.def("chip", &Chip);
  module.def("package_version", &PackageVersion);
  module.def("load_compiler", [] { acl::compiler(); });
  module.def("compile", [](const std::string& source, const std::string& file_name,
                           const std::vector<std::string>& options) {
    const Compilation result = [&] {
      const py::gil_scoped_release released;
      return Compile(source, file_name, options);
    }();
    return std::pair(std::optional<py::bytes>(result.binary), py::bytes(result.log));
  });
}

}  // namespace
}  // namespace npu_ops::ascend

void npu_ops::python::BindAscend(pybind11::module_& module) { ascend::Bind(module); }
