// The parts of npu_ops._core, each in the file of its name.
#pragma once

#include <pybind11/pybind11.h>

namespace npu_ops::python {

void BindTrace(pybind11::module_& module);
void BindKernels(pybind11::module_& module);
void BindFootprints(pybind11::module_& module);
void BindOps(pybind11::module_& module);
void BindSignature(pybind11::module_& module);
void BindFusedNode(pybind11::module_& module);
void BindHost(pybind11::module_& module);
void BindChecked(pybind11::module_& module);
void BindAscend(pybind11::module_& module);

}  // namespace npu_ops::python
