// What the fuser needs to know of a kernel's limits, and of the functions that it calls.
#include "footprint/footprint.h"
#include "python/module.h"

namespace npu_ops::python {

void BindFootprints(pybind11::module_& module) {
  namespace py = pybind11;
  const auto as_tuple = [](const Footprint& found) {
    return py::make_tuple(found.temporaries, found.masks, found.instructions, found.cycles);
  };
  module.def("footprint", [=](const Kernel& kernel) { return as_tuple(FootprintOf(kernel)); });
  module.def("footprint", [=](const std::string& name) { return as_tuple(FootprintOf(name)); });
  module.attr("kernel_limits") = py::dict(
      py::arg("inputs") = int{NPU_OPS_MAX_INPUTS}, py::arg("outputs") = int{NPU_OPS_MAX_OUTPUTS},
      py::arg("attributes") = int{NPU_OPS_MAX_ATTRIBUTES},
      py::arg("temporaries") = int{NPU_OPS_MAX_SCRATCH}, py::arg("masks") = int{NPU_OPS_MAX_MASKS},
      py::arg("actions") = int{NPU_OPS_MAX_ACTIONS}, py::arg("wires") = int{NPU_OPS_MAX_WIRES});
}

}  // namespace npu_ops::python
