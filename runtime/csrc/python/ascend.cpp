// What npu_ops._ascend needs to compile, cache and check a kernel at its first use.
#include <pybind11/stl.h>

#include "backends/ascend/backend.h"
#include "bridge/torch_npu.h"
#include "python/module.h"

namespace npu_ops::python {
namespace {

namespace py = pybind11;

// Returns whether launches join the task queue. Nothing here is ever freed, so nothing needs the
// interpreter at exit.
bool InstallAscend(const std::string& library, py::function drained_stream, py::function settle) {
  auto* card = new TorchNpuCard(library, [call = drained_stream.release()] {
    const py::gil_scoped_acquire gil;
    return reinterpret_cast<void*>(call().cast<uintptr_t>());
  });
  Install(std::make_unique<TorchNpuDevice>(),
          ascend::MakeBackend(*card, [call = settle.release()](ascend::Slot& slot, bool capturing) {
            const py::gil_scoped_acquire gil;
            call(py::cast(slot, py::return_value_policy::reference), capturing);
          }));
  return card->joins_task_queue();
}

}  // namespace

void BindAscend(py::module_& core) {
  using ascend::Slot;
  using WithoutGil = py::call_guard<py::gil_scoped_release>;
  py::module_ module = core.def_submodule("ascend");
  py::register_local_exception<acl::Error>(module, "CannError", PyExc_RuntimeError);

  py::class_<Slot>(module, "Slot")
      .def_property_readonly("kernel", &Slot::kernel, py::return_value_policy::reference)
      .def_property_readonly("device", &Slot::device)
      .def_property_readonly("settled", &Slot::settled)
      .def("admit", &Slot::Admit, WithoutGil())
      .def("refuse", &Slot::Refuse);

  module.def("install", InstallAscend);
  module.def(
      "warm",
      [](const Kernel& kernel, int device) { return CurrentBackend().Refusal(kernel, {}, device); },
      WithoutGil());
  module.def("library_of", [](const Kernel& kernel) { return py::bytes(kernel.library); });
  module.def("chip", &ascend::ChipName);
  module.def("vector_cores", &ascend::VectorCores);
  module.def("package_version", &ascend::PackageVersion);
  module.def("load_compiler", [] { acl::compiler(); });
  module.def("compile", [](const std::string& source, const std::string& file_name,
                           const std::vector<std::string>& options) {
    const ascend::Compilation result = [&] {
      const py::gil_scoped_release released;
      return ascend::Compile(source, file_name, options);
    }();
    return std::pair(std::optional<py::bytes>(result.binary), py::bytes(result.log));
  });
}

}  // namespace npu_ops::python
