// The host backend, on torch's thread pool.
#include <ATen/Parallel.h>
#include <pybind11/stl.h>

#include "backends/host/backend.h"
#include "backends/host/isa.h"
#include "bridge/device.h"
#include "python/module.h"

namespace npu_ops::python {

void BindHost(pybind11::module_& module) {
  module.def("use_host_backend", [] {
    const host::ParallelFor on_torch_threads = [](int64_t count, int64_t grain, const auto& body) {
      at::parallel_for(0, count, grain, body);
    };
    Install(std::make_unique<Device>(), host::MakeBackend(on_torch_threads));
  });
  module.def("available_isas", host::AvailableIsas);
  module.def("active_isa", [] { return host::IsaName(host::ActiveIsa()); });
  module.def("set_isa", host::SetIsa);
}

}  // namespace npu_ops::python
