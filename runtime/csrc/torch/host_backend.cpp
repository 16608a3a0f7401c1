// The host backend: SIMD loops on torch's thread pool.
#include <ATen/Parallel.h>
#include <pybind11/stl.h>

#include "host/isa.h"
#include "host/run.h"
#include "torch/backend.h"
#include "torch/module.h"

namespace npu_ops {
namespace {

void OnTorchThreads(int64_t count, int64_t grain,
                    const std::function<void(int64_t, int64_t)>& body) {
  at::parallel_for(0, count, grain, body);
}

class HostBackend final : public Backend {
 public:
  const char* Refusal(const Kernel&, c10::ArrayRef<NpuOpsDType>, c10::Device) override {
    return nullptr;
  }

  std::optional<Cost> Run(const Launch& launch, c10::Device) override {
    host::Run(launch, OnTorchThreads);
    return std::nullopt;
  }
};

const ModulePart host_part([](pybind11::module_& module) {
  module.def("use_host_backend", [] { SetBackend(std::make_unique<HostBackend>()); });
  module.def("available_isas", host::AvailableIsas);
  module.def("active_isa", [] { return host::IsaName(host::ActiveIsa()); });
  module.def("set_isa", host::SetIsa);
});

}  // namespace
}  // namespace npu_ops
