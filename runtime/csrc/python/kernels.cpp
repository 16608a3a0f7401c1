// What npu_ops._kernels needs to load a kernel and launch it.
#include <ATen/core/LegacyTypeDispatch.h>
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
                      py::handle inputs, py::handle outputs, py::handle attributes, int row_axes) {
  const at::DimVector sizes = Integers(shape);
  const auto values = Collect<Attributes>(attributes, PyFloat_AsDouble);
  const Tensors read = FromPython(inputs), written = FromPython(outputs);
  const py::gil_scoped_release unlocked;
  return TryKernel(kernel, result_type, sizes, read, written, values, row_axes);
}

const char* WhyRefused(const Kernel& kernel, const std::vector<at::ScalarType>& types,
                       c10::Device device) {
  std::vector<NpuOpsDType> dtypes;
  for (const at::ScalarType type : types) dtypes.push_back(ToDType(type).value());
  const py::gil_scoped_release unlocked;
  return CurrentBackend().Refusal(kernel, dtypes, device.index());
}

at::Tensor AllocateOutput(py::handle sizes, py::handle strides, at::ScalarType type,
                          c10::Device device) {
  return Allocate(Integers(sizes), c10::IntArrayRef(Integers(strides)), type, device);
}

// A view that begins at the index `starts`. Along its axis i, it takes steps of `steps[i]` along
// the tensor's axis `axes[i]`.
at::Tensor Window(at::Tensor tensor, py::handle sizes, py::handle starts, py::handle axes,
                  py::handle steps) {
  const at::AutoDispatchBelowADInplaceOrView guard;
  if (HasDevice() && !CurrentDevice().IsPlain(tensor)) {
    tensor =
        Allocate(tensor.sizes(), std::nullopt, tensor.scalar_type(), tensor.device()).copy_(tensor);
  }
  const at::DimVector first = Integers(starts), along = Integers(axes);
  at::DimVector strides = Integers(steps);
  int64_t offset = tensor.storage_offset();
  for (size_t i = 0; i < first.size(); ++i) offset += first[i] * tensor.stride(i);
  for (size_t i = 0; i < strides.size(); ++i) {
    if (strides[i] != 0) strides[i] *= tensor.stride(along[i]);
  }
  return tensor.as_strided(Integers(sizes), strides, offset);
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
      .def_readonly("fills", &Kernel::fills)
      .def_property_readonly("reduces_rows", &Kernel::reduces_rows)
      .def_property_readonly("siblings", Siblings, kImmortal);
  module.def("load_kernels", Load, kImmortal);
  module.def("loaded_kernels", [] { return loaded_kernels; }, kImmortal);
  module.def("why_refused", WhyRefused);
  module.def("allocate", AllocateOutput);
  module.def("window", Window);
  module.def("try_launch", TryLaunch, py::arg("kernel"), py::arg("result_type"), py::arg("shape"),
             py::arg("inputs"), py::arg("outputs"), py::arg("attributes"), py::arg("row_axes") = 0);
  module.def("kernel_may_read",
             [](py::handle inputs) { return KernelMayRead(FromPython(inputs)); });
  module.def("has_device", HasDevice);
  module.def("is_embedded", [] { return HasDevice() && CurrentDevice().IsEmbedded(); });
}

}  // namespace npu_ops::python
