// What npu_ops._kernels needs to load a kernel and launch it.
#include <pybind11/stl.h>

#include "bridge/device.h"
#include "bridge/gradients.h"
#include "bridge/operands.h"
#include "launch/library.h"
#include "python/conversions.h"
#include "python/module.h"

namespace npu_ops::python {
namespace {

namespace py = pybind11;

// The GIL guards it.
std::vector<const Kernel*> loaded_kernels;

std::vector<const Kernel*> Load(const std::string& library, const std::string& source) {
  const auto kernels = LoadKernels(library, source);
  loaded_kernels.insert(loaded_kernels.end(), kernels.begin(), kernels.end());
  return kernels;
}

std::vector<const Kernel*> Siblings(const Kernel& kernel) {
  auto siblings = loaded_kernels;
  std::erase_if(siblings, [&](const Kernel* other) { return other->library != kernel.library; });
  return siblings;
}

const char* TryLaunch(const Kernel& kernel, at::ScalarType result_type, py::handle shape,
                      py::handle inputs, py::handle outputs, py::handle attributes) {
  const at::DimVector sizes = Integers(shape);
  const auto values = Collect<Attributes>(attributes, PyFloat_AsDouble);
  const Tensors read = FromPython(inputs), written = FromPython(outputs);
  const py::gil_scoped_release unlocked;
  return TryKernel(kernel, result_type, sizes, read, written, values);
}

}  // namespace

void BindKernels(py::module_& module) {
  constexpr auto kImmortal = py::return_value_policy::reference;
  py::class_<Kernel, std::unique_ptr<Kernel, py::nodelete>>(module, "Kernel")
      .def_readonly("name", &Kernel::name)
      .def_readonly("type_name", &Kernel::type_name)
      .def_readonly("source", &Kernel::source)
      .def_readonly("inputs", &Kernel::inputs)
      .def_readonly("outputs", &Kernel::outputs)
      .def_readonly("attributes", &Kernel::attributes)
      .def_readonly("scratch", &Kernel::scratch)
      .def_readonly("masks", &Kernel::masks)
      .def_readonly("fills", &Kernel::fills)
      .def_property_readonly("siblings", Siblings, kImmortal);
  module.def("load_kernels", Load, kImmortal);
  module.def("loaded_kernels", [] { return loaded_kernels; }, kImmortal);
  module.def("try_launch", TryLaunch);
  module.def("kernel_may_read",
             [](py::handle inputs) { return KernelMayRead(FromPython(inputs)); });
  module.def("has_device", HasDevice);
  module.def("is_embedded", [] { return HasDevice() && CurrentDevice().IsEmbedded(); });
}

}  // namespace npu_ops::python
